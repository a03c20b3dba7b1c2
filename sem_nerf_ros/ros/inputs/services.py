"""The node's services. They run on the mapper's thread, and write files in the background."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import rclpy.task
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from std_srvs.srv import SetBool, Trigger

from sem_nerf_ros.core.classes import SemanticClass
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.results import Cloud
from sem_nerf_ros.core.slices import Slices, run_slices
from sem_nerf_ros.mapping.navigation_export import export_training_set_in_slices
from sem_nerf_ros.mapping.persistence import MapStore
from sem_nerf_ros.navigation.scene import Scene
from sem_nerf_ros.ros.runtime.context import NodeContext
from sem_nerf_ros.ros.runtime.error_log import ErrorLog, describe_error
from sem_nerf_ros.ros.runtime.jobs import JobQueue
from sem_nerf_ros.ros.runtime.sliced_jobs import SlicedJobRunner, submit_after
from sem_nerf_ros.storage import exports
from sem_nerf_ros.storage.files import make_unique_path
from sem_nerf_ros.storage.small_files import write_small_file

OVERWRITE_OPTION = "export_overwrite:=true with this export_path at start-up"
ServiceResult = str | Future[Path]  # a message for the caller, or a file write in progress


class Services:
    def __init__(
        self,
        node: Node,
        context: NodeContext,
        map_store: MapStore,
        edit_queue: JobQueue,
        error_log: ErrorLog,
        startup_export_path: str | None,
        runner: SlicedJobRunner,
    ) -> None:
        self._node = node
        self._context = context
        self._map_store = map_store
        self._edit_queue = edit_queue
        self._error_log = error_log
        self._startup_export_path = startup_export_path
        self._runner = runner
        self._export_executor = ThreadPoolExecutor(1, "export")

    def advertise_services(
        self, undo_label: Callable[[], str], wake_event: threading.Event
    ) -> None:
        self._create_trigger("save_map", self._map_store.save)
        self._create_trigger("load_map", partial(self._replace_map, self._load_map))
        self._create_trigger("reset", partial(self._replace_map, self._map_store.reset))
        self._create_trigger("export", self._export_cloud)
        self._create_trigger("export_training_set", self._export_training_set)
        self._create_trigger("save_classes", self._save_classes)
        self._create_trigger("undo_label", undo_label)

        def on_pause(request: SetBool.Request, _: SetBool.Response) -> SetBool.Response:
            self._context.is_paused = request.data
            wake_event.set()
            message = "Paused: no frames and no training." if request.data else "Mapping."
            return SetBool.Response(success=True, message=message)

        self._node.create_service(SetBool, "~/pause", on_pause)

    def _create_trigger(self, name: str, action: Callable[[], ServiceResult]) -> None:
        """Serve `~/<name>` with a coroutine, so that a slow call blocks no other."""

        async def on_request(_: Trigger.Request, __: Trigger.Response) -> Trigger.Response:
            response = rclpy.task.Future(executor=self._node.executor)
            respond = partial(self._set_response, name, response)
            self._edit_queue.submit_job(lambda: respond(action()), on_error=respond)
            return await response

        callback_group = ReentrantCallbackGroup()
        self._node.create_service(Trigger, f"~/{name}", on_request, callback_group=callback_group)

    def _set_response(
        self, name: str, response: rclpy.task.Future, result: ServiceResult | BaseException
    ) -> None:
        """Complete `response` now, or when the file write in `result` has finished."""

        def on_written(write: Future[Path]) -> None:
            self._set_response(name, response, write.exception() or f"Wrote {write.result()}")

        if isinstance(result, Future):
            result.add_done_callback(on_written)
            return
        if isinstance(result, BaseException):
            self._error_log.record_error(f"refused {name}", result)
            response.set_result(Trigger.Response(success=False, message=describe_error(result)))
        else:
            self._node.get_logger().info(result)
            response.set_result(Trigger.Response(success=True, message=result))
        if self._node.executor:
            self._node.executor.wake()

    def _load_map(self) -> str:
        load_path = self._context.settings.load_path
        if load_path:
            self._context.check_map_frame(load_path, "restart with that map_frame to load it")
        return self._map_store.load(load_path)

    def _replace_map(self, action: Callable[[], str]) -> str:
        previous_mapper = self._context.mapper
        message = action()
        if self._context.mapper is not previous_mapper:
            self._context.activate_map()
        return message

    def _save_classes(self) -> Future[Path]:
        path = make_unique_path(self._map_store.path, ".classes")
        data = self._context.mapper.export_classes()

        def write_file() -> Path:
            write_small_file(path, data, overwrite=False)
            return path

        return self._export_executor.submit(write_file)

    def _export_training_set(self) -> Future[Path]:
        mapper, level = self._context.mapper, self._context.settings.level
        path = make_unique_path(self._map_store.path, ".training_set")
        if mapper.is_rebuilding:
            raise InputError("the map is being rebuilt after a pose correction; call again later")
        displacement_count = mapper.displacement_count

        def is_suspended() -> bool:
            return mapper.is_rebuilding and mapper is self._context.mapper

        def detect_objects(scene: Scene) -> Scene:
            scene.find_objects()
            return scene

        collection = self._runner.submit_job(
            mapper.collect_scene_in_slices(level), is_suspended=is_suspended
        )
        detection = submit_after(collection, self._export_executor, detect_objects)

        def write_files() -> Slices[Path]:
            slices = export_training_set_in_slices(mapper, detection.result(), path, level=level)
            with closing(slices):  # which deletes the files, unless they are complete
                for _ in slices:
                    if mapper.displacement_count != displacement_count or mapper.is_rebuilding:
                        raise InputError("a pose correction has moved the objects; call again")
                    yield
            return path

        return self._runner.submit_job(
            write_files(), is_suspended=lambda: is_suspended() or not detection.done()
        )

    def _export_cloud(self) -> Future[Path]:
        mapper = self._context.mapper
        settings = self._context.settings
        if settings.export_path:
            path = Path(settings.export_path).expanduser()
        else:
            path = make_unique_path(self._map_store.path, ".ply")
        # Any node can set export_path, so export_overwrite covers only its value at start-up.
        is_startup_path = settings.export_path == self._startup_export_path
        overwrite = self._context.startup_settings.export_overwrite and is_startup_path
        exports.check_export(
            path, classes=mapper.classes, overwrite=overwrite, option=OVERWRITE_OPTION
        )

        def extract_cloud() -> Slices[tuple[Cloud, list[SemanticClass]]]:
            displacement_count = mapper.displacement_count
            cloud = yield from mapper.extract_cloud_in_slices(level=settings.level)
            if mapper.displacement_count != displacement_count:  # only some slices have moved
                cloud = run_slices(mapper.extract_cloud_in_slices(level=settings.level))
            return cloud, list(mapper.classes)

        def write_file(result: tuple[Cloud, list[SemanticClass]]) -> Path:
            exports.write_cloud(path, *result, overwrite=overwrite)
            self._context.exported_paths += [path, exports.get_sidecar_path(path)]
            return path

        extraction = self._runner.submit_job(extract_cloud())
        return submit_after(extraction, self._export_executor, write_file)
