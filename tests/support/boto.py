"""Each session of boto3 parses the same megabytes of JSON, and the tests open a thousand."""

from functools import cache

import boto3
from botocore.loaders import JSONFileLoader


def read_service_models_once():
    JSONFileLoader.load_file = staticmethod(cache(JSONFileLoader().load_file))
    session = boto3.Session("dummy", "dummy", region_name="us-east-1")
    session.client("s3", endpoint_url="http://127.0.0.1:9").close()
