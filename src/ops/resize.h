// The fixed-point arithmetic of the picture resizes: the fraction bits of a tap's weight in OpenCV and in Pillow.
#pragma once

enum { OPENCV_WEIGHT_BITS = 11, PILLOW_WEIGHT_BITS = 22 };
