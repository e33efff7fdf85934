//! What `DescribeInstanceTypes` says of a few types.

pub fn describe(name: &str) -> String {
    let gpu = |maker, model, count, logical| {
        format!(
            "<gpuInfo><gpus><item><name>{model}</name><manufacturer>{maker}</manufacturer>\
             <count>{count}</count><logicalGpuCount>{logical}</logicalGpuCount></item></gpus></gpuInfo>"
        )
    };
    let neuron = "<neuronInfo><neuronDevices><item><count>1</count><name>Inferentia2</name>\
        <coreInfo><count>2</count><version>2</version></coreInfo></item></neuronDevices></neuronInfo>";
    // Cores, GiB, network cards, interfaces on each card, and addresses on each interface.
    let ((cores, gib, cards, interfaces, addresses), devices) = match name {
        "t3.medium" => ((2, 4, 1, 3, 6), String::new()),
        "m5.large" | "m5a.large" => ((2, 8, 1, 3, 10), String::new()),
        "c5.xlarge" | "c7a.xlarge" => ((4, 8, 1, 4, 15), String::new()),
        "m5.xlarge" | "m6a.xlarge" | "m99.xlarge" => ((4, 16, 1, 4, 15), String::new()),
        "m5.4xlarge" => ((16, 64, 1, 8, 30), String::new()),
        "inf2.xlarge" => ((4, 16, 1, 4, 15), neuron.into()),
        "g6f.large" => ((2, 8, 1, 2, 10), gpu("NVIDIA", "L4", 0, 1)),
        "dl1.24xlarge" => ((96, 768, 4, 15, 50), gpu("Habana", "Gaudi HL-205", 8, 8)),
        other => panic!("unexpected type {other}"),
    };
    let card = |index| {
        format!(
            "<item><networkCardIndex>{index}</networkCardIndex>\
             <maximumNetworkInterfaces>{interfaces}</maximumNetworkInterfaces></item>"
        )
    };
    format!(
        "<item><instanceType>{name}</instanceType>\
         <vCpuInfo><defaultVCpus>{cores}</defaultVCpus></vCpuInfo>\
         <memoryInfo><sizeInMiB>{}</sizeInMiB></memoryInfo><processorInfo>\
         <supportedArchitectures><item>x86_64</item></supportedArchitectures></processorInfo>\
         <networkInfo><maximumNetworkInterfaces>{}</maximumNetworkInterfaces>\
         <defaultNetworkCardIndex>0</defaultNetworkCardIndex><networkCards>{}</networkCards>\
         <ipv4AddressesPerInterface>{addresses}</ipv4AddressesPerInterface></networkInfo>\
         {devices}</item>",
        gib * 1024,
        cards * interfaces,
        (0..cards).map(card).collect::<String>(),
    )
}
