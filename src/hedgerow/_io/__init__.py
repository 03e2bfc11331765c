"""Reads tables from CSV, Parquet, Excel, ARFF and svmlight files, and writes predictions."""
