#pragma once

// All that a program needs to define a model and train it. The built-in models and data sources have headers
// of their own, in models/ and train/, and the test kit is in testing/.

#include "autograd/backward.h"
#include "autograd/checkpoint.h"
#include "autograd/module.h"
#include "autograd/ops.h"
#include "autograd/record.h"
#include "fsdp/checkpoints.h"
#include "fsdp/optimizer.h"
#include "kernels/algebra.h"
#include "models/layers.h"
#include "models/vision_layers.h"
#include "runtime/launch.h"
#include "train/run.h"
