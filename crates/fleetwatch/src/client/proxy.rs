//! Which proxy the environment chooses for a server, by the rules of Go's HTTP client.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

pub(super) fn from_environment(server: &Uri) -> Result<Option<Uri>, String> {
    choose(server, |name| std::env::var(name).ok())
}

fn choose(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Uri>, String> {
    let either_case = |name: &str| {
        [variable(name), variable(&name.to_lowercase())]
            .into_iter()
            .flatten()
            .find(|value| !value.is_empty())
    };
    let (name, default_port) = if server.scheme_str() == Some("http") {
        ("HTTP_PROXY", 80)
    } else {
        ("HTTPS_PROXY", 443)
    };
    let Some(proxy) = either_case(name) else {
        return Ok(None);
    };
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let address = host
        .parse::<IpAddr>()
        .ok()
        .map(|address| address.to_canonical());
    if host == "localhost" || address.is_some_and(|address| address.is_loopback()) {
        return Ok(None);
    }
    let (host, port) = (
        host.to_lowercase(),
        server.port_u16().unwrap_or(default_port),
    );
    let exempt = either_case("NO_PROXY").unwrap_or_default().to_lowercase();
    if exempt
        .split(',')
        .any(|entry| covers(entry.trim(), &host, address, port))
    {
        return Ok(None);
    }
    let url = if proxy.contains("://") {
        proxy
    } else {
        format!("http://{proxy}")
    };
    // The value may hold a password.
    url.parse()
        .map(Some)
        .map_err(|_| format!("the variable {name} is not a URL"))
}

/// Whether one entry of `NO_PROXY` covers the server. One that makes no sense covers nothing.
fn covers(entry: &str, host: &str, address: Option<IpAddr>, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let name = match entry.rsplit_once(':') {
        Some(_) if entry.parse::<IpAddr>().is_ok() => entry,
        Some((name, only)) if only.is_empty() || only == port.to_string() => {
            name.trim_matches(['[', ']'])
        }
        Some(_) => return false,
        None => entry,
    };
    if let Some(address) = address {
        return name
            .parse::<IpAddr>()
            .is_ok_and(|listed| listed.to_canonical() == address);
    }
    match name.strip_prefix("*.").or(name.strip_prefix('.')) {
        Some(domain) => host.ends_with(&format!(".{domain}")),
        None => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_covers_domains_addresses_networks_and_ports() {
        let cases = [
            ("api.corp.example", "corp.example", true),
            ("corp.example", "CORP.example", true),
            ("api.notcorp.example", "corp.example", false),
            ("api.corp.example", "*.corp.example", true),
            ("corp.example", ".corp.example", false),
            ("corp.example", "corp.example:443", true),
            ("corp.example:6443", "corp.example:443", false),
            ("corp.example.", " , ,:443,a/b", false),
            ("192.0.2.7", "192.0.2.0/24", true),
            ("192.0.2.7", "2.7,192.0.3.0/24", false),
            ("[2001:db8::1]:6443", "2001:db8:0::1", true),
            ("[2001:db8::1]:6443", "[2001:db8::1]:6443", true),
            ("[2001:db8::1]:6443", "[2001:db8::1]:443", false),
            ("[2001:db8::1]", "2001:db8::/32", true),
            ("[::1]", "", true),
            ("corp.example", "*", true),
        ];
        for (server, exempt, direct) in cases {
            let variable = |name: &str| match name {
                "https_proxy" => Some("127.0.0.1:3128".into()),
                "NO_PROXY" => Some(exempt.into()),
                _ => None,
            };
            let proxy = choose(&format!("https://{server}").parse().unwrap(), variable).unwrap();
            let expected = (!direct).then(|| Uri::from_static("http://127.0.0.1:3128"));
            assert_eq!(proxy, expected, "{server} with {exempt}");
        }
    }
}
