"""The built-in models, each by its name and as `module:Class`."""

MODELS = {
    "default": "default.model:Default",
    "hmatn": "hmatn:Hmatn",
    "multi-feature": "multi_feature:MultiFeature",
    "gwo-fusion": "gwo_fusion.model:GwoFusion",
    "trimodal": "trimodal.model:Trimodal",
    "alnn-emr": "alnn_emr.model:AlnnEmr",
    "majority": "baselines:Majority",
    "linear": "baselines:LinearProbe",
    "svm": "baselines:Svm",
    "knn": "baselines:NearestNeighbours",
    "tree": "baselines:DecisionTree",
    "forest": "baselines:RandomForest",
    "concat": "baselines:Concatenation",
    "late": "baselines:LateFusion",
}
