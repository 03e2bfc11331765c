"""A local Spark session for the export tests. They use it only if HEDGEROW_TEST_SPARK is set."""

import atexit
import functools
import os
import shutil
import tempfile
import warnings
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

IS_ENABLED = bool(os.environ.get("HEDGEROW_TEST_SPARK"))
LOOPBACK_ADDRESS = "127.0.0.1"


@functools.cache
def get_scratch_directory():
    directory = tempfile.mkdtemp(prefix="hedgerow-spark-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)


@functools.cache
def get_session():
    """Return a session that listens only on loopback and has no UI. Its JVM exits with this process."""
    os.environ["SPARK_LOCAL_IP"] = LOOPBACK_ADDRESS
    settings = {
        "spark.master": "local[1]",
        "spark.driver.host": LOOPBACK_ADDRESS,
        "spark.driver.bindAddress": LOOPBACK_ADDRESS,
        # Each query runs once, on a few rows, so the optimizing JIT compiler would take more time than it saves.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.local.dir": str(get_scratch_directory() / "local"),
        "spark.sql.warehouse.dir": str(get_scratch_directory() / "warehouse"),
        "spark.sql.ansi.enabled": "true",
        "spark.sql.session.timeZone": "America/New_York",  # with UTC, a dependence on it would go undetected
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")  # no frame is passed to it
        from pyspark.sql import SparkSession

        session = SparkSession.builder.config(map=settings).getOrCreate()
    atexit.register(session.stop)
    return session


def convert_column(column):
    """Return the Arrow `column` with a type that Spark reads from Parquet. A duration becomes microseconds."""
    if pa.types.is_dictionary(column.type):
        return column.cast(column.type.value_type)
    if pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp("us", column.type.tz))
    if pa.types.is_duration(column.type):
        return column.cast(pa.duration("us")).cast(pa.int64())
    return column


def run_query(query, table_name, table):
    """Return as a frame the result of `query`, which reads the Arrow `table` as `table_name`.

    The table is scanned from a file. Spark would evaluate a query on rows in memory during planning, without code
    generation.
    """
    session = get_session()
    path = get_scratch_directory() / "table.parquet"
    names = [f"column{index}" for index in range(table.num_columns)]
    pyarrow.parquet.write_table(pa.table(list(map(convert_column, table.columns)), names), path)
    expressions = [
        f"INTERVAL '0.000001' SECOND * {name}" if pa.types.is_duration(column_type) else name
        for name, column_type in zip(names, table.schema.types, strict=True)
    ]
    source = session.read.parquet(str(path)).selectExpr(*expressions).toDF(*table.column_names)
    source.createOrReplaceTempView(f"`{table_name}`")
    result = session.sql(query)
    return pd.DataFrame(list(map(tuple, result.collect())), columns=result.columns)
