from glob import glob

from setuptools import find_packages, setup

NAME = "sem_nerf_ros"

setup(
    name=NAME,
    version="0.1.0",
    description="Live semantic mapping for ROS 2 that learns your own classes from a few clicks",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={f"{NAME}.console": ["static/*", "static/*/*"], f"{NAME}.ros.common": ["*.xml"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        *(
            (f"share/{NAME}/{directory}", glob(f"{directory}/*.*"))
            for directory in ("launch", "config", "rviz", "foxglove")
        ),
    ],
    install_requires=[
        "backports.zstd; python_version < '3.14'",
        "fastapi",
        "filelock>=3.25.2",
        "huggingface_hub",
        "imagesize>=2",
        "matplotlib",
        "numba>=0.60",
        "numpy>=1.26; python_version < '3.14'",
        "numpy>=2.3; python_version >= '3.14'",  # see compatibility.py
        "open3d-cpu; platform_system == 'Linux' and platform_machine == 'x86_64'",
        "open3d; platform_system != 'Linux' or platform_machine != 'x86_64'",
        "opencv-python-headless>=4.8",
        "pillow",
        "psutil",
        "pydantic>=2",
        "PyYAML",
        "rosbags>=0.11.11",
        "safetensors",
        "scipy>=1.11",
        "sentencepiece",
        "torch>=2.2; python_version < '3.14'",
        "torch>=2.16; python_version >= '3.14'",  # or pip backtracks to 2.9 beside the gpu extra
        "tqdm",
        "uvicorn",
    ],
    extras_require={"gpu": ["numba-cuda[cu13]"]},
    entry_points={
        "console_scripts": [
            f"sem-nerf = {NAME}.cli:main",
            f"mapping_node = {NAME}.ros.mapping_node:main",
            f"console_node = {NAME}.ros.console_node:main",
            f"goal_node = {NAME}.ros.goal_node:main",
            f"answering_node = {NAME}.ros.answering_node:main",
        ]
    },
)
