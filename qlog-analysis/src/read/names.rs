//! The dialects' names for one event.

use std::borrow::Cow;

/// qlog 0.3's name for an event that any draft names `name`.
pub(super) fn canonical(name: &str) -> Cow<'_, str> {
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        return canonical(&name.to_ascii_lowercase()).into_owned().into();
    }
    Cow::Borrowed(match name {
        "recovery_metrics_updated" | "metric_update" | "metrics_update" => "metrics_updated",
        "stream_data_moved" => "data_moved",
        "key_discarded" => "key_retired",
        "key_update" => "key_updated",
        "udp_datagrams_sent" | "datagram_sent" => "datagrams_sent",
        "udp_datagrams_received" | "datagram_received" => "datagrams_received",
        "udp_datagram_dropped" => "datagram_dropped",
        "timer_updated" => "loss_timer_updated",
        "connection_new" => "connection_started",
        "connection_close" => "connection_closed",
        "connection_id_update" => "connection_id_updated",
        "spin_bit_update" => "spin_bit_updated",
        name => name,
    })
}

/// qlog 0.3's category and name. Later drafts put all of QUIC in one category.
pub(crate) fn in_version_0_3(category: &str, name: &str) -> String {
    let category = category.to_ascii_lowercase();
    let (category, name) = match (category.as_str(), name) {
        ("quic", "recovery_parameters_set") => ("recovery", "parameters_set"),
        ("quic", "key_updated" | "key_retired") => ("security", name),
        (
            "quic",
            "metrics_updated"
            | "congestion_state_updated"
            | "loss_timer_updated"
            | "packet_lost"
            | "marked_for_retransmit"
            | "careful_resume_phase_updated"
            | "ecn_state_updated",
        ) => ("recovery", name),
        (
            "quic",
            "server_listening"
            | "connection_started"
            | "connection_closed"
            | "connection_id_updated"
            | "spin_bit_updated"
            | "connection_state_updated"
            | "mtu_updated",
        ) => ("connectivity", name),
        ("quic", _) => ("transport", name),
        ("http3" | "h3", _) => ("http", name),
        (category, _) => (category, name),
    };
    format!("{category}:{name}")
}
