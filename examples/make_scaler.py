"""Writes the small model that match_photos.c runs between XFeat and LighterGlue: python make_scaler.py FILE.onnx"""

import sys

import onnx

# LighterGlue wants positions from the picture's centre, in halves of its longer side. XFeat's picture is 360 x 640.
SCALER = """
<ir_version: 10, opset_import: ["" : 17]>
scaler (float[count, 2] pixels) => (float[count, 2] scaled) <float[2] centre = {180, 320}, float half = {320}> {
    centred = Sub(pixels, centre)
    scaled = Div(centred, half)
}
"""

onnx.save(onnx.parser.parse_model(SCALER), sys.argv[1])
