use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

const LENGTH: usize = 12;

/// The end of a pod's UID, by which an agent names it. That is short, and unique enough among the pods of one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodTag([u8; LENGTH]);

impl PodTag {
    /// A pod's identity will do too, since that ends in the UID.
    pub fn of(uid: &str) -> Self {
        let mut tag = [0; LENGTH];
        let tail = uid.bytes().rev().take_while(|&byte| byte != b'/').filter(u8::is_ascii_graphic);
        tag.iter_mut().rev().zip(tail).for_each(|(place, byte)| *place = byte);
        Self(tag)
    }
}

impl fmt::Display for PodTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(String::from_utf8_lossy(&self.0).trim_start_matches('\0'))
    }
}

impl FromStr for PodTag {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self::of(text))
    }
}

crate::serde_as_text!(PodTag);
