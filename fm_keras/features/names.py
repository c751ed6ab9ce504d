"""What a column's name suggests. It only settles what the values leave open."""

import re

_TIME_WORDS = set(
    "at born created date datetime day dob ds dt epoch hour modified month period t time timestamp tm ts unix updated "
    "utc week when year".split()
)
_TIME_ENDINGS = ("time", "stamp", "birthdate", "birthday", "时间", "时间戳", "日期")
_ID_WORDS = set(
    "account ad article author campaign client code cookie customer device guid id ids idx imei impression index isbn "
    "item key member mobile movie no nr order phone product request row rowid serial session sku tel uid unnamed user "
    "uuid video visitor".split()
)
_ID_ENDINGS = ("userid", "itemid", "movieid", "用户", "商品", "号")


def suggests_time(name: str) -> bool:
    """
    >>> [suggests_time(name) for name in ("ts", "unixReviewTime", "created_at", "date_key", "day_user_id")]
    [True, True, True, True, False]
    """
    for word in reversed(_words(name)):
        if word in _TIME_WORDS or word.endswith(_TIME_ENDINGS):
            return True
        if word in _ID_WORDS and word not in ("id", "key"):
            return False
    return False


def suggests_id(name: str) -> bool:
    """
    >>> [suggests_id(name) for name in ("userId", "Unnamed: 0", "phone number", "user_age", "date_key")]
    [True, True, True, False, False]
    """
    words = [word for word in _words(name) if word not in ("number", "num", "name", "hash")]
    return bool(words) and (words[-1] in _ID_WORDS or words[-1].endswith(_ID_ENDINGS)) and not suggests_time(name)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower())
