use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::str::FromStr;

use http::Uri;

const USUAL_PORT: u16 = 10250;

/// A place that has the kubelet's settings.
#[derive(Clone, Debug, PartialEq)]
pub enum ConfigUri {
    File(PathBuf),
    Https(Uri),
}

impl ConfigUri {
    /// The `/configz` of a kubelet.
    pub fn at_address(address: &str, port: Option<u16>) -> Option<Self> {
        let host = if address.parse::<Ipv6Addr>().is_ok() { format!("[{address}]") } else { address.to_owned() };
        format!("https://{host}:{}/configz", port.unwrap_or(USUAL_PORT)).parse().ok()
    }
}

impl FromStr for ConfigUri {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(path) = text.strip_prefix("file://").filter(|path| path.starts_with('/')) {
            return Ok(Self::File(path.into()));
        }
        let uri = text.parse().ok().filter(|uri: &Uri| uri.scheme_str() == Some("https"));
        let uri = uri.ok_or("write file:///PATH or https://HOST:PORT/configz, with an IPv6 address in brackets")?;
        // The kubelet takes no password, and errors name the URI.
        Ok(Self::Https(plimsoll_kube::split_user(uri).0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_is_a_file_or_https() {
        let https = |text: &str| ConfigUri::Https(text.parse().unwrap());
        assert_eq!("file:///a b/c".parse(), Ok(ConfigUri::File("/a b/c".into())));
        assert_eq!("https://me:secret@node:1/configz".parse(), Ok(https("https://node:1/configz")));
        assert_eq!(ConfigUri::at_address("fd00::1", None), Some(https("https://[fd00::1]:10250/configz")));
        for text in ["http://node:10255/configz", "file://relative", "/var/lib/kubelet/config.yaml", ""] {
            assert!(text.parse::<ConfigUri>().is_err(), "{text}");
        }
    }
}
