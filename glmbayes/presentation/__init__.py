"""How results are shown: one table type in every format, and the files they are saved to."""
