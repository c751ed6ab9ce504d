"""What a column's name suggests. It only settles what the values leave open."""

import re

_TIME_WORDS = set(
    "at born created date datetime dob ds dt epoch modified t time timestamp tm ts unix updated utc when".split()
)
_PERIOD_WORDS = {"day", "hour", "month", "period", "week", "year"}  # which also say over how long an amount was summed
_AMOUNT_WORDS = set(
    "amount balance bytes cents cost count duration income per price profit revenue sales spend spent sum total value "
    "views volume".split()
)
_TIME_ENDINGS = ("time", "stamp", "birthdate", "birthday", "时间", "时间戳", "日期")
_ID_WORDS = set(
    "account ad article author campaign client code cookie customer device guid id ids idx imei impression index isbn "
    "item key member mobile movie no nr order phone product request row rowid serial session sku tel uid unnamed user "
    "uuid video visitor".split()
)
_SURE_ID_WORDS = {"code", "guid", "id", "sku", "uid", "uuid"}
_ID_ENDINGS = ("userid", "itemid", "movieid", "用户", "商品", "号")


def suggests_time(name: str) -> bool:
    """Whether a column's name suggests timestamps.

    >>> [suggests_time(name) for name in ("ts", "unixReviewTime", "created_at", "date_key", "day_user_id")]
    [True, True, True, True, False]
    >>> [suggests_time(name) for name in ("price_updated_at", "hour", "revenue_last_year", "lifetime_value")]
    [True, True, False, False]
    """
    words = _words(name)
    for word in reversed(words):
        if word in _TIME_WORDS or (word.endswith(_TIME_ENDINGS) and word != "lifetime"):
            return True
        if word in _PERIOD_WORDS:
            return _AMOUNT_WORDS.isdisjoint(words)
        if word in _AMOUNT_WORDS or (word in _ID_WORDS and word not in ("id", "key")):
            return False
    return False


def suggests_id(name: str) -> bool:
    """Whether a column's name suggests ids.

    >>> [suggests_id(name) for name in ("userId", "Unnamed: 0", "phone number", "user_age", "date_key")]
    [True, True, True, False, False]
    """
    words = [word for word in _words(name) if word not in ("number", "num", "name", "hash")]
    return bool(words) and (words[-1] in _ID_WORDS or words[-1].endswith(_ID_ENDINGS)) and not suggests_time(name)


def surely_names_id(name: str) -> bool:
    """Whether a column's name ends in a word for an id that cannot also end the name of a measurement.

    >>> [surely_names_id(name) for name in ("user_pseudo_id", "userid", "uv_index", "cost_per_user")]
    [True, True, False, False]
    """
    return suggests_id(name) and (_words(name)[-1] in _SURE_ID_WORDS or _words(name)[-1].endswith(_ID_ENDINGS))


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower())
