# The commit of each built-in Hub model, with its checkpoint's size and its files' checksums.
# Keys are made of these checksums, so nothing is downloaded until a clip needs it.
facebook/wav2vec2-base-960h:
  revision: "22aad52d435eb6dbaf354bdad9b0da84ce7d6156"
  bytes: 377607901
  sha256:
    model.safetensors: "8aa76ab2243c81747a1f832954586bc566090c83a0ac167df6f31f0fa917d74a"
    config.json: "d3ec255c063d9f95057b553b19c20135b259875834a4fe9deb218a6be25b4cf3"
google-bert/bert-base-uncased:
  revision: "86b5e0934494bd15c9632b12f734a8a67f723594"
  bytes: 440449768
  sha256:
    model.safetensors: "68d45e234eb4a928074dfd868cead0219ab85354cc53d20e772753c6bb9169d3"
    config.json: "7160e1553ad2ca51d8c1cb066be533db31826e12d173824c1bb0cb1a4f187d20"
    tokenizer.json: "ce64fce797c24f68df90b40a3f74f579b336a493db14bd583fd520ea0d8c9a98"
    tokenizer_config.json: "a025160ef0431f1a392f6f050c1310f4c5d9fb6f275932dbccba73c4d214bf10"
openai/whisper-base:
  revision: "e37978b90ca9030d5170a5c07aadb050351a65bb"
  bytes: 290403936
  sha256:
    model.safetensors: "07cadb9f25677c8d50df603e66a98fbd842cce45047139baeb16e6219a1e807b"
    config.json: "a153c53883a6799b6f056b4a8d1a515c9926d03994682ba88a7616618d7da0c1"
    generation_config.json: "444b3f636d2fff89dd9ecf549e2a085b61f7ff0fa0246d4628bac6a3b8cc9ba4"
    tokenizer.json: "27fc476bfe7f17299480be2273fc0608e4d5a99aba2ab5dec5374b4482d1a566"
openai/whisper-small:
  revision: "973afd24965f72e36ca33b3055d56a652f456b4d"
  bytes: 966995080
  sha256:
    model.safetensors: "1d7734884874f1a1513ed9aa760a4f8e97aaa02fd6d93a3a85d27b2ae9ca596b"
    config.json: "e6a2b489da1b5aed65a8eb8d1e7466fa867ad5643a8bc138ba708bd56b2875c4"
    generation_config.json: "71565b8ef50d0bf7a1193ed4bbed195b94e70c18894d81bba2f1233dcec3ab53"
    tokenizer.json: "27fc476bfe7f17299480be2273fc0608e4d5a99aba2ab5dec5374b4482d1a566"
timm/resnet18.a1_in1k:
  revision: "491b427b45c94c7fb0e78b5474cc919aff584bbf"
  bytes: 46807446
  sha256:
    model.safetensors: "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"
    config.json: "a15887d36094642dbffa237f2c7b66101d7f8ab704c45981b9fafb107cd99d28"
timm/resnet50.a1_in1k:
  revision: "767268603ca0cb0bfe326fa87277f19c419566ef"
  bytes: 102469840
  sha256:
    model.safetensors: "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb"
    config.json: "ff00d936f02c3b5f9f80a169d651ed28f9b6dc9cb1fd0464f92da4761caaac50"
timm/vgg16.tv_in1k:
  revision: "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f"
  bytes: 553432986
  sha256:
    model.safetensors: "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8"
    config.json: "2f504c53940e0fdec8898e2b846add0f540283d10c96ba8cd05024f672a1f9c5"
FacebookAI/roberta-base:
  revision: "e2da8e2f811d1448a5b465c236feacd80ffbac7b"
  bytes: 498818054
  sha256:
    model.safetensors: "5bde1d28afb363d0103324efeb5afc8b2b397fe5e04beabb9b1ef355255ade81"
    config.json: "ef0185e2aae6e06c5f105a285006952c340e20c7dbf43c86ec82601b13fc45e9"
    tokenizer.json: "847bbeab6174d66a88898f729d52fa8d355fafe1bea101cf960dd404581df70e"
    tokenizer_config.json: "994f46754c5bf4014f1aa92d34b1374319c3a6b3f702105cd5b742beaecd18ce"
