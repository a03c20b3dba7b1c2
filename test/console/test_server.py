"""Access control and error responses of the real console_node, with no mapper running."""

from contextlib import ExitStack

import httpx
import pytest

from sem_nerf_ros.ros.tools.process import Process, build_node_command

pytest.importorskip("rclpy", reason="the console needs ROS 2")


def start_console(**parameters):
    parameters = {"port": 0, **parameters}
    return Process(build_node_command("console_node", "/console_alone", **parameters))


@pytest.fixture(scope="module")
def http_client():
    with start_console() as node:
        address = node.wait_for_output(r"http://\S+")[0]
        with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
            yield client
    assert node.wait() == 0
    assert "Traceback" not in node.log


def test_server_listens_on_loopback_and_serves_only_static_files(http_client):
    page = http_client.get("/")
    assert http_client.base_url.host == "127.0.0.1"
    assert "Semantic map" in page.text
    assert "default-src 'self'" in page.headers["content-security-policy"]
    assert http_client.get("main.js").status_code == 200
    for path in ("server.py", "..%2Fserver.py", "docs"):
        assert http_client.get(path).status_code == 404


def test_missing_mapper_is_reported(http_client):
    for path in ("api/ask", "api/services/save_map"):
        response = http_client.post(path, json={"ask": "state"})
        assert response.status_code == 503
        assert response.text == "waiting for /console_alone/semantic_mapper"
    assert http_client.post("api/diagnostics").json() == []


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"host": "localhost:1234", "origin": "http://localhost:1234"}, 200),  # an SSH tunnel
        ({"host": "[::1]:1234"}, 200),
        ({"origin": "http://elsewhere.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "elsewhere.example", "origin": "http://elsewhere.example"}, 403),
        ({"host": "127.0.0.1.elsewhere.example"}, 403),
    ],
)
def test_only_same_origin_loopback_requests_are_allowed(http_client, headers, expected_status):
    assert http_client.post("api/diagnostics", headers=headers).status_code == expected_status


def test_malformed_and_oversized_requests_are_rejected(http_client):
    for body in (b"{", b"[1]", b"\xff", b"[" * 100_000):
        assert http_client.post("api/ask", content=body).status_code == 400
    oversized_when_escaped = '{"ask": "' + "é" * 50_000 + '"}'
    for body in (b" " * 200_000, oversized_when_escaped.encode()):
        assert http_client.post("api/ask", content=body).status_code == 413
    assert http_client.post("api/services/reset").status_code == 404


def test_non_loopback_address_requires_a_generated_token():
    with start_console(host="0.0.0.0") as node:
        port, token = node.wait_for_output(r"http://\S+:(\d+)/#token=(\S{20,})").groups()
        url = f"http://127.0.0.1:{port}/api/diagnostics"

        def get_status(**headers):
            return httpx.post(url, headers=headers, trust_env=False).status_code

        assert get_status() == 401
        assert get_status(authorization="Bearer") == 401
        assert get_status(authorization=f"Bearer {token[:-1]}") == 401
        assert get_status(authorization=f"Bearer {token}", host="robot.example") == 200
        assert get_status(authorization=f"Bearer {token}", origin="http://elsewhere.example") == 403


def test_invalid_parameter_exits_without_a_traceback(http_client):
    with ExitStack() as stack:
        nodes_by_expected_error = {
            "already in use": stack.enter_context(start_console(port=http_client.base_url.port)),
            "at least 16": stack.enter_context(start_console(token="short")),
            "node's name": stack.enter_context(start_console(mapper="a b")),
        }
        for expected_error, node in nodes_by_expected_error.items():
            assert node.wait(60) == 2
            assert expected_error in node.log
            assert "Traceback" not in node.log
