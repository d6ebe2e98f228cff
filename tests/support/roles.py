"""deploy/bucket.yaml with its parameters filled in, and credentials for MinIO with its rights."""

import json
import os
import re
from contextlib import closing

import boto3
import yaml

from tests.support.tools import ROOT

TEMPLATE = ROOT / "deploy/bucket.yaml"


def template(**parameters):
    """The template as CloudFormation would resolve it. A resource's reference is its name."""
    written = _as_written()
    assert parameters.keys() <= written["Parameters"].keys()
    values = {name: p.get("Default") for name, p in written["Parameters"].items()} | parameters
    bucket = values["BucketName"]
    values |= {"Bucket": bucket, "Bucket.Arn": f"arn:aws:s3:::{bucket}", "AWS::NoValue": None}

    def resolve(part):
        match part:
            case ("Ref" | "GetAtt", str(name)):
                return values.get(name, name)
            case ("Sub", str(text)):
                return re.sub(r"\$\{(.+?)\}", lambda name: str(values.get(name[1], name[1])), text)
            case ("If", [condition, yes, no]):
                return resolve(yes if resolve(written["Conditions"][condition]) else no)
            case ("Equals", [left, right]):
                return resolve(left) == resolve(right)
            case ("Not", [condition]):
                return not resolve(condition)
            case list():
                return [item for item in map(resolve, part) if item is not None]
            case dict():
                return {name: resolve(item) for name, item in part.items() if exists(item)}
        return part

    def exists(item):
        condition = item.get("Condition") if isinstance(item, dict) else None
        return not isinstance(condition, str) or resolve(written["Conditions"][condition])

    return resolve(written)


def _as_written():
    """Each function is a pair of its name and its argument."""

    class Loader(yaml.SafeLoader):
        pass

    def function(loader, name, node):
        listed = isinstance(node, yaml.SequenceNode)
        return (name, loader.construct_sequence(node, deep=True) if listed else node.value)

    Loader.add_multi_constructor("!", function)
    return yaml.load(TEMPLATE.read_text(encoding="utf-8"), Loader)


def template_of(store, **parameters):
    """The template, deployed for a store."""
    bucket, slash, prefix = store.location.removeprefix("s3://").partition("/")
    return template(BucketName=bucket, Prefix=slash + prefix, **parameters)


def runner_credentials(store, *, hosted):
    """Variables for the runner role. `hosted` is the template's parameter HostedRunners."""
    deployed = template_of(store, RunnerSubject="runner", HostedRunners=json.dumps(hosted))
    return credentials(
        store, *deployed["Resources"]["RunnerRole"]["Properties"]["ManagedPolicyArns"]
    )


def credentials(store, *policies):
    """Variables with just the rights of the template's managed policies of these names."""
    resources = template_of(store)["Resources"]
    documents = [resources[name]["Properties"]["PolicyDocument"] for name in policies]
    statements = [statement for document in documents for statement in document["Statement"]]
    policy = {"Version": "2012-10-17", "Statement": statements}
    # MinIO grants what both the caller's rights and the session's policy allow.
    with closing(boto3.client("sts", endpoint_url=os.environ["AWS_ENDPOINT_URL"])) as sts:
        role = {"RoleArn": "arn:aws:iam::000000000000:role/runner", "RoleSessionName": "test"}
        granted = sts.assume_role(**role, Policy=json.dumps(policy))["Credentials"]
    return {
        "AWS_ACCESS_KEY_ID": granted["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": granted["SecretAccessKey"],
        "AWS_SESSION_TOKEN": granted["SessionToken"],
    }
