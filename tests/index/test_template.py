"""deploy/bucket.yaml: its policies applied to MinIO, and what its CDN is there for."""

import json
import os
import re
import uuid
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest
import requests

from orchestrator.index.fsck.check import fsck
from orchestrator.store.location import open_store
from tests.support.cli import nightwheel
from tests.support.faults import serving
from tests.support.index import add, candidate
from tests.support.installers import install
from tests.support.manual import page
from tests.support.roles import credentials, template
from tests.support.servers import s3_client
from tests.support.wheels import make_wheel


@pytest.mark.parametrize("prefix", ["", "/team/nightlies"])
def test_a_host_with_the_coordinators_policy_publishes_and_anyone_installs(
    s3_location, minio, tmp_path, prefix
):
    bucket = f"wheels-{uuid.uuid4().hex[:12]}"
    deployed = template(BucketName=bucket, Prefix=prefix, CloudFront="true")
    policy = deployed["Resources"]["BucketPolicy"]["Properties"]["PolicyDocument"]
    # The other statement asks for TLS, which this server lacks.
    policy["Statement"] = [s for s in policy["Statement"] if s["Effect"] == "Allow"]
    with s3_client(minio) as client:
        client.create_bucket(Bucket=bucket)
        client.put_bucket_policy(Bucket=bucket, Policy=json.dumps(policy))
    store = open_store(deployed["Outputs"]["Store"]["Value"])
    call = partial(nightwheel, cwd=tmp_path, env=credentials(store, "CoordinatorPolicy"))

    call("publish", make_wheel(tmp_path, "core"), "--store", store.location)

    assert "Sound" in call("fsck", "--store", store.location, "--public-url", store.url).stdout
    assert "core" in install("uv", tmp_path, f"{store.url}whl/nightly/cpu/", "core").versions()
    cdn = deployed["Resources"]["Distribution"]["Properties"]["DistributionConfig"]
    [origin], [absent] = cdn["Origins"], cdn["CustomErrorResponses"]
    page = f"{minio}/{bucket}{origin['OriginPath']}{absent['ResponsePagePath']}"
    assert (absent["ErrorCode"], absent["ResponseCode"]) == (403, 404)
    assert requests.get(page, timeout=30).status_code == 200


def test_a_host_with_the_workers_policy_cannot_publish(s3_location, tmp_path):
    rights = credentials(open_store(s3_location), "WorkerPolicy")
    wheel = make_wheel(tmp_path, "core")

    done = nightwheel("publish", wheel, "--store", s3_location, code=3, cwd=tmp_path, env=rights)

    assert "AccessDenied" in done.stderr


def test_a_site_without_hosted_ci_gets_policies_and_no_role():
    deployed = template(BucketName="wheels")

    assert not [r for r in deployed["Resources"].values() if r["Type"] == "AWS::IAM::Role"]
    assert set(deployed["Outputs"]) == {
        *("Store", "PublicUrl", "CoordinatorPolicyArn", "WorkerPolicyArn")
    }


def test_the_manual_deploys_it_with_parameters_that_it_takes():
    manual = page("setting-up") + page("github")
    given = dict(re.findall(r"\b([A-Z][a-z]\w+)=(\S+)", "".join(manual.split("```")[1::2])))
    declared = template(**given)["Parameters"]

    assert {"Prefix", "RunnerSubject"} < given.keys()
    for name, value in given.items():
        assert re.fullmatch(declared[name].get("AllowedPattern", ".+"), value)
    assert all(name in given or f"`{name}`" in manual for name in declared)


@pytest.mark.slow
@pytest.mark.parametrize("status", [403, 404])
def test_fsck_warns_of_the_answer_after_which_uv_asks_no_other_index(
    folder_store, tmp_path, status
):
    class Bucket(SimpleHTTPRequestHandler):
        def send_head(self):
            exists = os.path.exists(self.translate_path(self.path))  # noqa: PTH110
            if "/state/" in self.path or not exists:
                return self.send_error(status)
            return super().send_head()

        def log_message(self, *_):
            pass

    other = open_store(str(tmp_path / "other"))
    add(folder_store, candidate(tmp_path))
    add(other, candidate(tmp_path, "elsewhere"))
    with serving(partial(Bucket, directory=folder_store.location)) as url:
        checked = fsck(folder_store, public_url=url)
        first = ["--index", f"{url}/whl/nightly/cpu/"]
        found = install(
            "uv", tmp_path, f"{other.url}whl/nightly/cpu/", *first, "elsewhere", ok=None
        )

    warned = [p for p in checked.problems if "uv will not ask its next index" in p.message]
    assert checked.ok
    assert (found.ok, len(warned)) == ((True, 0) if status == 404 else (False, 1))
