"""When new rows count as unlike a model's own. benchmarks/drift.py measures the false alarms and misses that result."""

# A fit keeps this many rows to learn its baseline from: fewer as they widen, so that the copy stays a small cost.
# The share of all rows beyond the radius then has a standard deviation of 0.1% to 0.3%, about its 1%.
MIN_SAMPLED_ROWS, MAX_SAMPLED_ROWS, SAMPLED_VALUES = 1024, 8192, 2**17
# Beside the parsing of a table, a larger copy costs as little.
TABLE_SAMPLE_FACTOR = 4

# The usual range leaves out one value at each end, and one more for this many rows, so that no wild value sets it.
ROWS_PER_TRIMMED_VALUE = 500
# It is then widened by this share of its width, so that a slight trend stays within it.
USUAL_MARGIN = 0.05
# A sample misses the ends of the data, so its range is stretched to them, by up to this many times its own width.
MAX_STRETCH = 2.0
# A far value lies this many reaches beyond all fitted ones. A reach is from the median to the farther extreme.
# A value in cents is typically 30 to 80 reaches out. Of a few rows the extremes say less, and the factor grows.
FAR_REACHES, FEW_ROWS = 5.0, 10
# One far value among many rows is told only if it lies this many times the whole far range beyond that range.
LONE_WIDTHS = 1.5

# A change is told if it affects this share of the rows, and has at most these odds of being chance in any feature.
MIN_UNUSUAL_SHARE, MIN_ADDED_BLANK_SHARE, CHANCE = 0.1, 0.2, 1e-6
# A column that was mostly blank already is told once it has lost this share of its values. A segment may lose half.
MIN_LOST_VALUE_SHARE = 0.9
# A feature is checked, on so many rows, if a few among fewer are unusual. That misses a share of 10% one time in 25,
# and of 20% one time in 10,000, and spares a prediction of its own data nearly all the work.
SCREENED_ROWS, MIN_UNUSUAL_SCREENED, CHECKED_ROWS = 64, 3, 1024

# Rows are far as a whole if this share lies beyond this many radii. A centre lies nearer to its own rows than to new
# ones, by 2 / (its rows) in squared distance, which the margin covers only from this many rows to a centre.
MIN_DISTANT_SHARE, DISTANT_RADII, MIN_ROWS_PER_CENTER = 0.5, 1.05, 50
