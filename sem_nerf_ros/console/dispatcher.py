"""Scheduling of console requests, which arrive on any thread and are served on the mapper's.

Pages long-poll. Each has at most one pending request of a kind, so a slow page receives fewer
images. Edits are served first, then the views that an operator is waiting for. All other
refreshes share a fixed fraction of the thread's time, enforced by a token bucket.
"""

from __future__ import annotations

import json
import queue
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sem_nerf_ros.console.anchors import PoseLookup
from sem_nerf_ros.console.edits import AnswerConflictError, apply_edit
from sem_nerf_ros.console.protocol import MAX_REQUEST_BYTES, Reply, Request
from sem_nerf_ros.console.view_cache import LiveFrame, ViewCache
from sem_nerf_ros.core.errors import InputError, NoSurfaceError

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper
    from sem_nerf_ros.mapping.persistence import MapStore

MAX_PENDING_REQUESTS = 256  # further requests are dropped, and their pages send them again
MAX_CACHED_EDIT_REPLIES = 4096
MAX_EDIT_KEY_LENGTH = 200
REFRESH_TIME_FRACTION = 0.25
MAX_BUDGET_S = 0.1  # the most serving time that accumulates while idle
MIN_BUDGET_S = -0.5
TIME_SLICE_S = 0.05
LONG_POLL_TIMEOUT_S = 4.0
MAX_STATE_DELAY_S = 2.0  # the page takes a longer silence for a failure of the mapper
MAX_LABEL_DEFERRAL_S = 6.0  # a label then completes the rebuild, within the server's timeout
REFRESH_INTERVALS_S = {
    "state": 1.0,
    "live": 0.05,
    "keyframe": 1.5,
    "cloud": 2.0,
    "plan": 0.5,
    "question": 2.0,
    "thumbnail": 0.0,
    "search": 0.0,
    "download": 0.0,
    "export_classes": 0.0,
    "import_classes": 0.0,
}
VIEWPORT_KINDS = ("live", "keyframe", "cloud", "plan")  # a page displays one of these at a time
UNVERSIONED_KINDS = ("state", "plan")  # they depend on the time, or on another thread
UNCHANGED_REPLY = Reply({"unchanged": True})


class Priority(IntEnum):
    URGENT_VIEWPORT = 0
    URGENT = 1
    REFRESH = 2


class RequestDispatcher:
    def __init__(
        self,
        reply: Callable[[bytes], None],
        lookup: PoseLookup | None = None,
        exported_paths: Sequence[Path] = (),
    ) -> None:
        self._send_bytes = reply
        self._pose_lookup = lookup
        self._inbox: queue.Queue[Request] = queue.Queue(MAX_PENDING_REQUESTS)
        self._edit_requests: deque[Request] = deque()
        self._view_requests: dict[tuple[str, str], Request] = {}  # by client id and slot
        self._edit_replies: OrderedDict[str, Reply] = OrderedDict()
        self._view_cache = ViewCache(lookup, exported_paths)
        self._budget_s = MAX_BUDGET_S
        self._refill_time = time.monotonic()

    @property
    def has_pending_requests(self) -> bool:
        return bool(self._view_requests or self._edit_requests) or self.has_new_requests

    @property
    def has_new_requests(self) -> bool:
        """Whether a request has arrived since the last call of `serve`."""
        return not self._inbox.empty()

    def submit(self, text: str) -> None:
        """Queue a JSON request. One without a ticket is ignored, since it cannot be replied to."""
        with suppress(ValueError, TypeError, KeyError, RecursionError, queue.Full):
            body = json.loads(text[:MAX_REQUEST_BYTES])
            request = Request(str(body["ticket"]), str(body.get("ask")), body, time.monotonic())
            self._inbox.put_nowait(request)

    def serve(self, store: MapStore, live: LiveFrame | None, urgent_only: bool = False) -> None:
        """Serve pending requests. Each phase starts no new work after `TIME_SLICE_S`."""
        self._view_cache.discard_abandoned_jobs()
        if not self.has_pending_requests:
            return
        self._refill_budget()
        self._view_cache.set_live_frame(live)
        self._drain_inbox()
        self._serve_edits(store.mapper)
        self._drain_inbox()  # a page may have requested its next view during an edit
        self._serve_views(store, urgent_only)

    def _refill_budget(self) -> None:
        now = time.monotonic()
        refill_s = REFRESH_TIME_FRACTION * (now - self._refill_time)
        self._budget_s = min(MAX_BUDGET_S, self._budget_s + refill_s)
        self._refill_time = now

    def _drain_inbox(self) -> None:
        deadline = time.monotonic() + TIME_SLICE_S
        while not self._inbox.empty() and time.monotonic() < deadline:
            request = self._inbox.get()
            if request.kind == "edit":
                if len(self._edit_requests) < MAX_PENDING_REQUESTS:
                    self._edit_requests.append(request)
            elif request.kind in REFRESH_INTERVALS_S:
                self._add_view_request(request)
            else:
                message = f'"ask" must be edit, {", ".join(REFRESH_INTERVALS_S)}'
                self._send_reply(request, Reply({"error": message}))

    def _add_view_request(self, request: Request) -> None:
        """Replace the client's earlier request in the same slot, or the oldest if at capacity."""
        slot = "viewport" if request.kind in VIEWPORT_KINDS else request.kind
        key = request.client_id, slot
        if key in self._view_requests:
            self._release_view_request(key)
        elif len(self._view_requests) >= MAX_PENDING_REQUESTS:
            self._release_view_request(next(iter(self._view_requests)))
        self._view_requests[key] = request

    def _release_view_request(self, key: tuple[str, str]) -> None:
        self._send_reply(self._view_requests.pop(key), UNCHANGED_REPLY)

    def _serve_edits(self, mapper: Mapper) -> None:
        deadline = time.monotonic() + TIME_SLICE_S
        while self._edit_requests and time.monotonic() < deadline:
            if _must_defer(mapper, self._edit_requests[0]):
                return
            request = self._edit_requests.popleft()
            reply = Reply({"error": "the mapper failed; its log says why"})
            try:
                reply = self._apply_edit_once(mapper, request.body.get("edit"))
            finally:
                # Without a reply, the page would resend this edit and block its later ones.
                self._send_reply(request, reply)

    def _apply_edit_once(self, mapper: Mapper, edit: Any) -> Reply:
        """Return the cached reply for a repeated edit.

        The cache does not survive a restart, but the mapper recognises a repeated label itself.
        """
        key = ""
        if isinstance(edit, dict) and edit.get("id"):
            key = f"{mapper.map_id}:{edit['id']}"[:MAX_EDIT_KEY_LENGTH]
        if key in self._edit_replies:
            return self._edit_replies[key]
        try:
            reply = Reply({"label": apply_edit(mapper, edit, self._pose_lookup)})
        except NoSurfaceError as error:
            return Reply({"error": str(error), "cause": "no_surface"})
        except AnswerConflictError as error:
            return Reply({"error": str(error), "cause": "conflict"})
        except InputError as error:
            return Reply({"error": str(error)})
        if key:
            self._edit_replies[key] = reply
            if len(self._edit_replies) > MAX_CACHED_EDIT_REPLIES:
                self._edit_replies.popitem(last=False)
        return reply

    def _serve_views(self, store: MapStore, urgent_only: bool) -> None:
        mapper = store.mapper
        deadline = time.monotonic() + TIME_SLICE_S
        priorities = {
            key: self._get_priority(mapper, request) for key, request in self._view_requests.items()
        }
        for key in sorted(priorities, key=priorities.__getitem__):
            request = self._view_requests[key]
            start_time = time.monotonic()
            is_urgent = priorities[key] != Priority.REFRESH
            if start_time > deadline or (urgent_only and not is_urgent):
                break
            age_s = start_time - request.arrival_time
            is_due = is_urgent or self._is_refresh_due(mapper, request, age_s)
            if is_due and self._view_cache.prepare_reply(mapper, request):
                del self._view_requests[key]
                self._send_reply(request, self._view_cache.create_reply(store, request))
                elapsed_s = time.monotonic() - start_time
                self._budget_s = max(MIN_BUDGET_S, self._budget_s - elapsed_s)
            elif age_s > LONG_POLL_TIMEOUT_S:
                self._release_view_request(key)

    def _get_priority(self, mapper: Mapper, request: Request) -> Priority:
        if not self._view_cache.is_urgent(mapper, request):
            return Priority.REFRESH
        return Priority.URGENT_VIEWPORT if request.kind in VIEWPORT_KINDS else Priority.URGENT

    def _is_refresh_due(self, mapper: Mapper, request: Request, age_s: float) -> bool:
        if request.kind == "state" and age_s > MAX_STATE_DELAY_S:
            return True
        if age_s < REFRESH_INTERVALS_S[request.kind] or self._budget_s <= 0:
            return False
        if request.kind in UNVERSIONED_KINDS:
            return True
        return self._view_cache.get_version(mapper, request) != request.client_version

    def _send_reply(self, request: Request, reply: Reply) -> None:
        self._send_bytes(reply.encode(request.ticket))


def _must_defer(mapper: Mapper, request: Request) -> bool:
    """A label needs the rebuilt surface. Deferring it lets the node map frames in the meantime."""
    edit = request.body.get("edit")
    is_label = isinstance(edit, dict) and edit.get("op") == "label"
    is_overdue = time.monotonic() - request.arrival_time > MAX_LABEL_DEFERRAL_S
    return is_label and mapper.is_rebuilding and not is_overdue
