"""Tasks with predictions for Label Studio, and the labelling interface that they are for."""

import json
import os
from itertools import batched
from typing import Any, TextIO
from urllib.parse import quote
from xml.etree import ElementTree

from pgma.data.records import Record
from pgma.labelling.contents import Contents


def _task(record: Record, copy: str) -> dict[str, Any]:
    width, height = record.size
    regions = [
        {
            "id": f"region-{number}",
            "type": "polygonlabels",
            "from_name": "label",
            "to_name": "image",
            "original_width": width,
            "original_height": height,
            "image_rotation": 0,
            "score": score,
            "value": {
                "points": list(batched((round(100 * x, 4) for x in points), 2, strict=True)),
                "closed": True,
                "polygonlabels": [record.names[target]],
            },
        }
        for number, (target, score, points) in enumerate(record.facts["polygons"], start=1)
    ]
    prediction = {"model_version": "pgma", "score": record.facts["certainty"], "result": regions}
    address = f"/data/local-files/?d={quote(os.fsencode(copy))}"
    return {"data": {"image": address}, "predictions": [prediction]}


def write_tasks(contents: Contents, file: TextIO) -> None:
    ready = (each for each in contents.with_copies("label-studio") if "polygons" in each[0].facts)
    file.write("[")
    for number, (record, copy) in enumerate(ready):
        file.write(",\n" if number else "\n")
        json.dump(_task(record, copy), file)
    file.write("\n]\n")


def write_interface(contents: Contents, file: TextIO) -> None:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image", zoomControl="true")
    labels = ElementTree.SubElement(view, "PolygonLabels", name="label", toName="image")
    for name in contents.classes:
        ElementTree.SubElement(labels, "Label", value=name)
    ElementTree.indent(view)
    file.write(ElementTree.tostring(view, "unicode") + "\n")
