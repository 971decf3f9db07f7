"""An image's objects as files: 16-bit ids, ImageJ's ROIs and QuPath's GeoJSON."""

import io
import json
import zipfile
from collections.abc import Sequence

import numpy as np
from PIL import Image

from pgma.data import drawing
from pgma.data.object_maps import Ids
from pgma.errors import PgmaError
from pgma.labelling.instances import Instance

MAX_ID = 2**16 - 1
# The steps of a path in ImageJ's composite ROIs.
_MOVE, _LINE, _CLOSE = 0, 1, 4

type Scored = Sequence[tuple[Instance, float]]


def encode_ids(ids: Ids, name: str) -> bytes:
    if ids.max() > MAX_ID:
        raise PgmaError(f"{name} has over {MAX_ID:,} objects: cut it into pieces.")
    return drawing.encode_image(Image.fromarray(ids.astype(np.uint16)), compress_level=1)


def encode_rois(scored: Scored, names: Sequence[str], page: int) -> bytes:
    """A ZIP for the ROI Manager. An object with holes or in pieces is a composite ROI."""
    from roifile import ROI_TYPE, ImagejRoi

    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for number, (each, _) in enumerate(scored, start=1):
            rings = [ring for polygon in each.polygons() for ring in polygon]
            roi = ImagejRoi.frompoints(np.concatenate(rings), position=page or None)
            roi.name, roi.roitype = f"{names[each.target]} {each.id or number}", ROI_TYPE.POLYGON
            if len(rings) > 1:
                steps = [
                    [_MOVE, *ring[0], *np.insert(ring[1:], 0, _LINE, axis=1).ravel(), _CLOSE]
                    for ring in rings
                ]
                roi.multi_coordinates = np.concatenate(steps, dtype=np.float32)
                roi.roitype, roi.shape_roi_size = ROI_TYPE.RECT, len(roi.multi_coordinates)
                roi.integer_coordinates, roi.n_coordinates = None, 0
            # With no date, the same objects give the same bytes.
            archive.writestr(zipfile.ZipInfo(f"{each.id or number:05}.roi"), roi.tobytes())
    return buffer.getvalue()


def encode_geojson(scored: Scored, names: Sequence[str], page: int) -> bytes:
    features = []
    for number, (each, score) in enumerate(scored, start=1):
        polygons = [[[*x.tolist(), x[0].tolist()] for x in rings] for rings in each.polygons()]
        whole = len(polygons) == 1
        geometry = {
            "type": "Polygon" if whole else "MultiPolygon",
            "coordinates": polygons[0] if whole else polygons,
            **({"plane": {"c": -1, "z": page, "t": 0}} if page else {}),
        }
        colour = drawing.TINTS[each.target + 1].tolist()
        properties = {
            "objectType": "annotation",
            "name": str(each.id or number),
            "classification": {"name": names[each.target], "color": colour},
            "measurements": {"score": score},
        }
        features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    return json.dumps({"type": "FeatureCollection", "features": features}).encode()
