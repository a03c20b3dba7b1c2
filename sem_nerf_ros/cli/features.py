"""`sem-nerf download-models`, `search` and `classes`."""

from __future__ import annotations

import json
from argparse import Namespace
from typing import TYPE_CHECKING

import sem_nerf_ros
from sem_nerf_ros.cli.maps import check_is_not_source, load_map
from sem_nerf_ros.cli.output import create_progress_bar, print_warning
from sem_nerf_ros.features import model_files
from sem_nerf_ros.features.service import get_encoder_service
from sem_nerf_ros.storage.archive import read_meta
from sem_nerf_ros.storage.files import check_outputs, resolve_path, translate_os_errors
from sem_nerf_ros.storage.map_file import check_writable

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper


def run_download_models(arguments: Namespace) -> None:
    directory = arguments.directory and resolve_path(arguments.directory)
    if directory:
        check_outputs(model_files.list_model_paths(directory), arguments.overwrite)
    files = model_files.download_model_files(arguments.model)
    print_warning("Encoding the common names. This takes up to a minute, once.")
    get_encoder_service(arguments.model, "cpu").encode_vocabulary().result()
    print(f"The models of {arguments.model} are ready.")
    if directory:
        with translate_os_errors(f"write to {directory}"):
            model_files.copy_model_files(files, directory)
        print(f"Wrote {directory}. Copy it to the robot, and set feature_model to its path there.")


def run_search(arguments: Namespace) -> None:
    # All mappers share one encoder process, so it can start up while the map loads.
    config = sem_nerf_ros.Config.from_dict(read_meta(resolve_path(arguments.map)).get("config", {}))
    sem_nerf_ros.Mapper(config, device=arguments.device).prepare_text(arguments.text)
    mapper = load_map(arguments.map, arguments.device)
    encode_keyframes(mapper)
    entries = [
        {
            "score": match.score,
            "point": match.point.tolist(),
            "keyframe": match.keyframe,
            "pixel": list(match.pixel),
        }
        for match in mapper.search_text(arguments.text, arguments.count)
    ]
    if arguments.json:
        print(json.dumps({"frame_id": mapper.frame_id, "matches": entries}))
        return
    if not entries:
        print(f"{arguments.map} has no surface that a keyframe with colour and depth shows.")
    row_format = (
        "score {score:5.2f} at ({:.2f}, {:.2f}, {:.2f}), keyframe {keyframe}, pixel {pixel}"
    )
    for entry in entries:
        print(row_format.format(*entry["point"], **entry))


def run_classes_save(arguments: Namespace) -> None:
    check_outputs([arguments.file], arguments.overwrite)
    check_is_not_source(arguments.file, arguments.map)
    mapper = load_map(arguments.map, arguments.device)
    if mapper.labels and mapper.get_feature_status().state != "off":
        encode_keyframes(mapper)  # a label has examples only where a keyframe is encoded
    mapper.save_classes(arguments.file, arguments.overwrite)
    print(f"Wrote {arguments.file}: {len(mapper.classes)} classes.")


def run_classes_load(arguments: Namespace) -> None:
    check_writable(arguments.map, overwrite=True)  # rejects a map that a node is using
    mapper = load_map(arguments.map, arguments.device)
    class_names = mapper.load_classes(arguments.file)
    if mapper.get_feature_status().state != "off":
        encode_keyframes(mapper)
    mapper.save(arguments.map)
    print(f"Added {len(class_names)} classes to {arguments.map}.")


def encode_keyframes(mapper: Mapper) -> None:
    """Finish the map's features, with a progress bar."""
    with create_progress_bar(None, "Encoding", unit="keyframe") as progress_bar:

        def show_progress(done_count: int, total_count: int) -> None:
            progress_bar.total = total_count
            progress_bar.update(done_count - progress_bar.n)

        mapper.finish_encoding(show_progress)
