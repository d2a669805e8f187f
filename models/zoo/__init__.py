"""The built-in models, each by its name and as `module:Class`."""

MODELS = {
    "default": "default.model:Default",
    "hmatn": "hmatn:Hmatn",
    "multi-feature": "multi_feature:MultiFeature",
    "gwo-fusion": "gwo_fusion:GwoFusion",
    "trimodal": "trimodal:Trimodal",
    "alnn-emr": "alnn_emr:AlnnEmr",
    "majority": "baselines:Majority",
    "linear": "baselines:LinearProbe",
    "svm": "baselines:Svm",
    "knn": "baselines:NearestNeighbours",
    "tree": "baselines:DecisionTree",
    "forest": "baselines:RandomForest",
    "concat": "baselines:Concatenation",
    "late": "baselines:LateFusion",
}
