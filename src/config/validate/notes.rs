//! Settings that are valid, and that another one leaves without effect.

use crate::Settings;

pub(crate) fn without_effect(settings: &Settings) -> impl Iterator<Item = String> + use<> {
    let defaults = Settings::default();
    let downscaler = &settings.policy.node_downscaler;
    let evictor = &downscaler.evictor;
    let lifecycle = &settings.policy.node_lifecycle;
    let notes = [
        (
            !lifecycle.repairs()
                && lifecycle.max_unhealthy_percentage
                    != defaults.policy.node_lifecycle.max_unhealthy_percentage,
            "node_lifecycle.max_unhealthy_percentage has no effect without repair or repair_defaults",
        ),
        (
            *lifecycle != defaults.policy.node_lifecycle
                && !(settings.scale_down_enabled && downscaler.enabled),
            "node_lifecycle replaces no node while scale-down is turned off",
        ),
        (
            downscaler.steering.soft_taints && settings.max_bulk_soft_taint_count == 0,
            "steering.soft_taints has no effect while max_bulk_soft_taint_count is 0",
        ),
        (
            evictor.eviction_cost.is_some() && !evictor.enabled,
            "evictor.eviction_cost has no effect without evictor.enabled",
        ),
        (
            evictor.eviction_cost.is_none()
                && evictor.payback_period != defaults.policy.node_downscaler.evictor.payback_period,
            "evictor.payback_period has no effect without evictor.eviction_cost",
        ),
        (
            evictor.prices_real_moves()
                && settings.scale_down_delay_after_add != defaults.scale_down_delay_after_add,
            "scale_down_delay_after_add has no effect with evictor.eviction_cost",
        ),
    ];
    notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.into())
}
