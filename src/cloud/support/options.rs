//! The settings that Cluster Autoscaler lets a group override.

use plimsoll_model::GroupOptions;

/// `None` if the option is unknown or its value makes no sense.
pub fn set_option(options: &mut GroupOptions, name: &str, value: &str) -> Option<()> {
    let share = || value.parse().ok().filter(|share| (0.0..=1.0).contains(share));
    match name {
        "scaledownutilizationthreshold" => options.utilization_threshold = Some(share()?),
        "scaledowngpuutilizationthreshold" => options.gpu_utilization_threshold = Some(share()?),
        "scaledownunneededtime" => options.unneeded_time = Some(value.parse().ok()?),
        "scaledownunreadytime" => options.unready_time = Some(value.parse().ok()?),
        "maxnodeprovisiontime" => options.provision_time = Some(value.parse().ok()?),
        "ignoredaemonsetsutilization" => {
            options.ignore_daemonsets_utilization = Some(value.to_lowercase().parse().ok()?);
        }
        _ => return None,
    }
    Some(())
}
