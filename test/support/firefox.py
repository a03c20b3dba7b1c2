"""A headless Firefox, driven through WebDriver BiDi. Playwright needs a patched build of it."""

import json
from contextlib import ExitStack
from itertools import count

from websockets.sync.client import connect

from sem_nerf_ros.ros.tools.process import Process, wait_until

ENTER_KEY = "\ue007"
REPLY_TIMEOUT_S = 120


class Firefox(ExitStack):
    def start_session(self, executable_path, profile_directory):
        # Offline, Firefox connects to loopback addresses only.
        options = ["--headless", "--offline", "--no-remote", "--remote-debugging-port=0"]
        command = [executable_path, *options, "--profile", profile_directory]
        process = self.enter_context(Process(command, env={"HOME": str(profile_directory)}))
        address = process.wait_for_output(r"ws://\S+")[0]
        self._socket = self.enter_context(connect(f"{address}/session", proxy=None))
        self._command_ids = count()
        self.script_errors = []
        self._send_command("session.new", capabilities={})
        self._send_command("session.subscribe", events=["log.entryAdded"])
        self._context = self._send_command("browsingContext.getTree")["contexts"][0]["context"]

    def open_page(self, url):
        self._send_command(
            "browsingContext.navigate", context=self._context, url=url, wait="complete"
        )

    def evaluate(self, expression):
        """Return the JSON value of a JavaScript expression, in which `store` is the page's."""
        script = (
            f"import('./store.js').then(({{ store }}) => JSON.stringify(({expression}) ?? null))"
        )
        target = {"context": self._context}
        reply = self._send_command(
            "script.evaluate", expression=script, target=target, awaitPromise=True
        )
        assert reply["type"] == "success", reply
        return json.loads(reply["result"]["value"])

    def wait_for_value(self, expression):
        return wait_until(lambda: self.evaluate(expression), expression)

    def click_element(self, selector):
        box = self.evaluate(f"document.querySelector({selector!r}).getBoundingClientRect()")
        center = {"x": box["x"] + box["width"] // 2, "y": box["y"] + box["height"] // 2}
        clicks = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._perform_actions("pointer", [{"type": "pointerMove", **center}, *clicks])

    def type_text(self, text):
        keys = text.replace("\n", ENTER_KEY)
        actions = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self._perform_actions("key", actions)

    def _perform_actions(self, device_type, actions):
        source = {"type": device_type, "id": device_type, "actions": actions}
        self._send_command("input.performActions", context=self._context, actions=[source])

    def _send_command(self, method, **parameters):
        command_id = next(self._command_ids)
        self._socket.send(json.dumps({"id": command_id, "method": method, "params": parameters}))
        while (message := json.loads(self._socket.recv(REPLY_TIMEOUT_S))).get("id") != command_id:
            if message["params"]["type"] == "javascript":
                self.script_errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]
