"""When a prediction compares every row with every centre in float64. Figures are cycles of one Zen 5 core."""

# A filter's set-up takes about 150 µs. Checking a row, filtering it and measuring its distance are three passes.
_FILTER_SET_UP = 500_000
_FILTER_PER_ROW, _FILTER_PER_FEATURE, _FILTER_TERMS_PER_CYCLE = 40, 1.0, 50


def prefers_one_pass(n_rows: int, n_features: int, k: int, terms_per_cycle: int) -> bool:
    """A term is one feature of one centre. The single pass takes one for each lane in a cycle, or two in float32."""
    terms = k * (n_features + 3)
    per_row = _FILTER_PER_ROW + _FILTER_PER_FEATURE * n_features + terms / _FILTER_TERMS_PER_CYCLE
    return -(-n_rows // terms_per_cycle) * terms <= _FILTER_SET_UP + n_rows * per_row


def prefers_float32(n_rows: int, k: int) -> bool:
    """Eight centres in float32 take as long as four in float64, and converting them as long as 100 rows."""
    return k > 4 and n_rows > 200
