#pragma once

#include "models/image_models.h"
#include "train/images/view_loader.h"

namespace sherd {

/// Cross-entropy on each image's one view.
Objective classification_objective(ImageClassifier& model, const ViewLoader& loader);

/// Each view of an image must pick out that image's other views from among all views on all ranks. With two
/// views that is SimCLR's loss. `projections` has this rank's images, view after view. Collective.
Loss contrastive_loss(const Variable& projections, int64_t views, double temperature);
Objective contrastive_objective(ContrastiveEncoder& model, const ViewLoader& loader, double temperature);

/// "loss", "top1" and "top5". Collective.
Scores score_classifier(Rank& rank, ImageClassifier& model, const ViewLoader& loader,
                        int64_t micro_batch_size);

/// The share of `queries` that get their own class from a vote of their 20 nearest among `neighbours`, by the
/// cosine of the trunk's features. Each rank holds the features of all neighbours. Collective.
double nearest_neighbour_accuracy(Rank& rank, ResNet& trunk, const ViewLoader& neighbours,
                                  const ViewLoader& queries, int64_t micro_batch_size);

}  // namespace sherd
