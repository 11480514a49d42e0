//! Recognizes loopback hosts, which the server trusts and the client reaches without a proxy.

use std::net::IpAddr;

/// Whether the host of a URL or a `Host` header is `localhost` or a loopback address.
pub(super) fn is_loopback(host: &str) -> bool {
    let host = host.trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|address: IpAddr| address.to_canonical().is_loopback())
}
