#pragma once

// Every op that a model can use.
#include "autograd/ops/activations.h"
#include "autograd/ops/arithmetic.h"
#include "autograd/ops/attention.h"
#include "autograd/ops/batch_norm.h"
#include "autograd/ops/collectives.h"
#include "autograd/ops/convolution.h"
#include "autograd/ops/indexing.h"
#include "autograd/ops/losses.h"
#include "autograd/ops/matmul.h"
#include "autograd/ops/norm.h"
#include "autograd/ops/output_head.h"
#include "autograd/ops/reductions.h"
#include "autograd/ops/views.h"
