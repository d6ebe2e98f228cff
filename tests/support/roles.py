"""Credentials for MinIO that have just the rights of a role in deploy/bucket.yaml."""

import json
import os
from contextlib import closing

import boto3
import yaml

from tests.support.tools import ROOT


def runner_credentials(store, *, hosted):
    """Variables for the runner role. `hosted` is the template's parameter HostedRunners."""
    policy = {"Version": "2012-10-17", "Statement": _statements(store, hosted)}
    # MinIO grants what both the caller's rights and the session's policy allow.
    with closing(boto3.client("sts", endpoint_url=os.environ["AWS_ENDPOINT_URL"])) as sts:
        role = {"RoleArn": "arn:aws:iam::000000000000:role/runner", "RoleSessionName": "test"}
        granted = sts.assume_role(**role, Policy=json.dumps(policy))["Credentials"]
    return {
        "AWS_ACCESS_KEY_ID": granted["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": granted["SecretAccessKey"],
        "AWS_SESSION_TOKEN": granted["SessionToken"],
    }


def _statements(store, hosted):
    root = store.location.replace("s3://", "arn:aws:s3:::")

    class Loader(yaml.SafeLoader):
        pass

    def function(loader, name, node):
        if name == "If":
            return loader.construct_sequence(node, deep=True)[1 if hosted else 2]
        if name == "Sub":
            return str(node.value).replace("${Bucket.Arn}", root)
        return root.partition("/")[0] if name == "GetAtt" else None

    Loader.add_multi_constructor("!", function)
    template = yaml.load((ROOT / "deploy/bucket.yaml").read_text(encoding="utf-8"), Loader)
    [policy] = template["Resources"]["RunnerRole"]["Properties"]["Policies"]
    return list(filter(None, policy["PolicyDocument"]["Statement"]))
