"""PublicationTask with real publishers."""

import pytest
from std_msgs.msg import String

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.ros.common.qos import LATCHED
from sem_nerf_ros.ros.runtime.error_log import ErrorLog
from sem_nerf_ros.ros.runtime.lazy_publishing import PublicationTask, Version, VersionedPublisher
from sem_nerf_ros.ros.tools.client import Client
from sem_nerf_ros.ros.tools.process import wait_until


@pytest.mark.parametrize("failing_stage", ["prepare", "create"])
def test_failed_publication_is_retried_with_back_off(failing_stage):
    errors_at_attempts = []

    def fail_twice(stage):
        if stage == failing_stage:
            errors_at_attempts.append(dict(error_log.publication_errors))
            if len(errors_at_attempts) <= 2:
                raise InputError("no memory")

    def create_message():
        fail_twice("create")
        return String(data="sent")

    def prepare_messages():
        fail_twice("prepare")
        return {"text": create_message}

    with Client(f"/retry_{failing_stage}") as client:
        error_log = ErrorLog(client.node.get_logger())
        publishers = {"text": VersionedPublisher(client.node, String, "text", LATCHED)}
        task = PublicationTask("text", publishers, lambda: Version(1), prepare_messages, error_log)
        received = client.get_inbox(String, "text", latched=True)
        wait_until(task.run_if_due, "the first attempt")
        first_retry_time = task.compute_due_time()
        wait_until(task.run_if_due, "the second attempt")
        assert task.compute_due_time() - first_retry_time >= 0.5
        wait_until(task.run_if_due, "the third attempt")
        assert wait_until(lambda: received, "the message")[0].data == "sent"
    expected_errors = {"text": "text is out of date: no memory"}
    assert errors_at_attempts == [{}, expected_errors, expected_errors]
    assert not error_log.publication_errors
