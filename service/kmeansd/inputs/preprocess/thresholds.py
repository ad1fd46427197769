"""The thresholds by which a table becomes features. benchmarks/tables.py measures their effect on labelled tables."""

# Below this many rows, neither a column's shape nor its relation to another can be told from chance.
MIN_ROWS_TO_JUDGE = 30

# A column with up to this many values is a rating or a code, and has no tail.
FEW_NUMBERS = 10
# An exponential distribution has this skewness; spending and counts of events lie above it.
LONG_TAIL_SKEWNESS = 2.0
# A log is kept if it leaves at most this share of the skewness. It leaves more where a second mode is the cause.
SKEWNESS_LEFT_BY_LOG = 0.75
# So many close values beyond a gap are a cluster. In a tail as long as Pareto's, such a gap has odds of 1 in 32.
MIN_FAR_CLUSTER = 5

# A value has company if this many, itself included, lie within this share of its distance from the median.
COMPANY, COMPANY_WIDTH = 3, 0.25
# A wild value lies this many times as far out as any that has company, and this many standard deviations out.
# A normal column has one value beyond 6 deviations in 500 million.
WILD_RATIO, WILD_DEVIATIONS = 1.5, 6.0
# The two values of a flag lie at most this far apart once scaled, as they do when 1.6% of the rows have it.
# At 6 and below, the rare flag that marks two classes of the UCI table ecoli no longer parts them.
MAX_FLAG_STEP = 8.0

# The smallest common images (8 × 8) and embeddings have more columns, and most tables of measurements fewer.
MIN_COLUMNS_ON_ONE_SCALE = 32
# On one scale, the widest column's range is within this factor of the lower quartile of the ranges.
ONE_SCALE_RATIO = 5.0

# A missing-value code lies this many ranges below the rest of its column or, as the only negative value, this many
# of the usual steps between values. The first finds -9 beside ratings of 1 to 5, and the second -999 beside incomes.
CODE_RANGES, CODE_STEPS = 2.0, 20.0
# Several codes side by side, such as -9 to -6, are at most so many, and fill at most this share of their column.
MAX_CODES_IN_SERIES, MAX_SHARE_IN_CODE_SERIES = 4, 0.25
# With this share of blanks, a column's filled values shape the clusters noticeably.
MANY_BLANKS = 0.2

# A text column with more values than this names things, rather than sorting them into kinds.
FEW_CATEGORIES = 30
# Two columns are related if a G-test gives this normal score (p = 0.001), and this G a row (Cramér's V of about 0.1).
RELATED_SCORE, RELATED_G_PER_ROW = 3.1, 0.01
