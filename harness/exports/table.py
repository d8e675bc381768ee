from harness.exports.csv_rows import COLUMNS as COLUMNS  # FORWARD
