"""Lists of the best items: by a two-tower `Recommender`, or by a `Retriever` over any model that is a sum of pairs.

Both reduce their model to a `ScoreMatrix`, and share what follows: `item_sets.py` reads the filters, `ranking.py` finds
the top k, and `evaluation.py` measures them.
"""
