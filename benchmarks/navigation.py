"""Score the obstacle grid, approach poses, objects and rooms.

scripts/run python benchmarks/navigation.py --data DATA [grid] [buildings]
"""

import numpy as np
from common import add_dataset, create_parser, print_table, select_names
from scipy.spatial import cKDTree

from sem_nerf_ros import Camera, Config, Mapper
from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.datasets.building import Building
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.evaluation.instances import map_building, match_objects, match_rooms
from sem_nerf_ros.navigation.grid import FREE, OCCUPIED

CONFIG = Config(feature_model="none")
FRAME_STEP = 5
STEP_COUNT = 500
OBSTACLE_BAND_M = (0.15, 1.15)  # 5 cm inside the grid's default band
OPEN_FLOOR_CLEARANCE_M = 0.15
ROBOT_RADIUS_M = 0.25
FURNITURE_NAMES = ("chair", "table", "sofa", "cabinet", "refrigerator", "sink")
BUILDING_SEEDS = range(10, 16)  # the constants were chosen on seeds 0 to 3
BUILDING_CAMERA = Camera(240, 180, 130.0, 130.0, 119.5, 89.5)
BUILDING_STEP_COUNT = 200


def read_cells(grid, positions):
    columns, rows = np.floor((positions - grid.origin) / grid.resolution).astype(int).T
    return grid.cells[rows, columns]


def score_grid(dataset):
    mapper = Mapper(CONFIG)
    add_dataset(mapper, dataset)
    mapper.name_classes(dataset.names)
    mapper.train(steps=STEP_COUNT)
    points, labels = [], []
    for pose, images in zip(dataset.poses, dataset.read_ahead()):
        is_valid = images.depth > 0
        points.append(transform_points(pose, dataset.camera.unproject(images.depth)[is_valid]))
        labels.append(images.labels[is_valid])
    points, is_floor = np.vstack(points), np.hstack(labels) == mapper.classes["floor"].id
    heights = points[:, 2] - np.median(points[is_floor, 2])
    obstacles = points[(heights > OBSTACLE_BAND_M[0]) & (heights < OBSTACLE_BAND_M[1]), :2]
    obstacle_tree = cKDTree(obstacles)
    floor = points[is_floor, :2]
    clearances_m, _ = obstacle_tree.query(floor, distance_upper_bound=OPEN_FLOOR_CLEARANCE_M)
    open_floor = floor[np.isinf(clearances_m)]

    grid = mapper.compute_occupancy_grid()
    objects = [item for item in mapper.find_objects() if item.class_name in FURNITURE_NAMES]
    poses = [mapper.compute_approach_pose(item.id, ROBOT_RADIUS_M) for item in objects]
    positions = np.array([pose[:2, 3] for pose in poses if pose is not None])
    row = {
        "Obstacles occupied": f"{np.mean(read_cells(grid, obstacles) == OCCUPIED):.4f}",
        "Obstacles free": f"{np.mean(read_cells(grid, obstacles) == FREE):.5f}",
        "Open floor free": f"{np.mean(read_cells(grid, open_floor) == FREE):.4f}",
        "Approached": f"{len(positions)} of {len(objects)}",
        "Least clearance, m": f"{obstacle_tree.query(positions)[0].min():.2f}",
        "Chairs": len(mapper.find_objects("chair")),
        "Doors": len(mapper.find_objects("door")),
        "Rooms": ", ".join(room.name for room in mapper.find_rooms()),
    }
    return [row]


def score_buildings(_):
    rows = []
    for seed in BUILDING_SEEDS:
        building = Building(seed)
        scene = map_building(building, BUILDING_CAMERA, CONFIG, BUILDING_STEP_COUNT).collect_scene()
        graph = scene.compute_scene_graph()
        room_matches = match_rooms(building, graph.rooms)
        true_names = {
            room_id: building.rooms[index].name for room_id, index in room_matches.items()
        }
        rows.append(
            {
                "True objects": len(building.objects),
                "Found": len(graph.objects),
                "Matched": len(match_objects(building, scene)),
                "True rooms": len(building.rooms),
                "Rooms found": len(graph.rooms),
                "Rooms matched": len(room_matches),
                "Named right": sum(true_names.get(room.id) == room.name for room in graph.rooms),
                "True doorways": len(building.doorway_centers),
                "Doorways found": len(graph.doorways),
            }
        )
    total = {key: sum(row[key] for row in rows) for key in rows[0]}
    total["Precision"] = f"{total['Matched'] / total['Found']:.3f}"
    total["Recall"] = f"{total['Matched'] / total['True objects']:.3f}"
    return [total]


def main():
    parts = {"grid": score_grid, "buildings": score_buildings}
    parser = create_parser(__doc__, data="required")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(parts))
    options = parser.parse_args()
    dataset = open_directory(options.data / "apartment").subsample_frames(FRAME_STEP)
    for name in select_names(parser, options.names, parts):
        print_table(parts[name](dataset))


if __name__ == "__main__":
    main()
