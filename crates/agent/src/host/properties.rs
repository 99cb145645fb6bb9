//! The machine's properties, under the names that Katalyst's readers know.

use std::path::Path;

use if_addrs::Interface;
use plimsoll_core::Quantity;
use serde_json::{Value, json};

use super::sysfs::{names, read, total_memory};
use super::{Host, SysfsError};

impl Host {
    /// A property that cannot be read is left out.
    pub(crate) fn read_properties(&self) -> Result<Value, SysfsError> {
        let machine = self.read_machine()?;
        let cpuinfo = read(&self.proc.join("cpuinfo")).unwrap_or_default();
        let flags: Option<Vec<_>> =
            cpuinfo.lines().find_map(|line| Some(line.strip_prefix("flags")?.split_whitespace().collect()));
        let has = |flag| flags.as_ref().is_some_and(|flags| flags.contains(&flag));
        let interfaces = self.interfaces(&if_addrs::get_if_addrs().unwrap_or_default());
        let speeds = interfaces
            .iter()
            .filter(|interface| interface["Enable"] == true)
            .filter_map(|interface| interface["Speed"].as_i64());

        let quantities = [
            ("numa", Some(Quantity::from_units(machine.nodes.len() as u64))),
            ("nbw", Some(Quantity::from_units(speeds.max().unwrap_or(-1)))),
            ("cpu", Some(Quantity::from_units(machine.nodes.values().map(|node| node.cpus.len() as u64).sum::<u64>()))),
            ("memory", total_memory(&self.proc.join("meminfo")).map(Quantity::from_bytes)),
        ];
        let instruction_sets = [("avx2", "avx2"), ("avx512", "avx512f")].into_iter().filter(|(_, flag)| has(flag));
        let values: [(&str, Vec<String>); 3] = [
            ("cis", instruction_sets.map(|(name, _)| name.to_owned()).collect()),
            ("topology", interfaces.iter().map(Value::to_string).collect()),
            ("is_vm", flags.iter().map(|_| has("hypervisor").to_string()).collect()),
        ];
        let quantities = quantities
            .into_iter()
            .filter_map(|(name, amount)| Some(json!({ "propertyName": name, "propertyQuantity": amount? })));
        let values = values.into_iter().filter(|(_, values)| !values.is_empty());
        Ok(quantities
            .chain(values.map(|(name, values)| json!({ "propertyName": name, "propertyValues": values })))
            .collect())
    }

    /// The physical network interfaces, with the keys of both of Katalyst's formats.
    fn interfaces(&self, addresses: &[Interface]) -> Vec<Value> {
        let root = self.sys.join("class/net");
        let mut names: Vec<_> = names(&root).filter(|name| root.join(name).join("device").exists()).collect();
        names.sort();
        names.iter().map(|name| interface(&root.join(name), name, addresses)).collect()
    }
}

fn interface(directory: &Path, name: &str, addresses: &[Interface]) -> Value {
    let number = |file| read(&directory.join(file)).and_then(|text| text.parse::<i64>().ok());
    let index = number("ifindex");
    // Off the host's network, the agent's own interface can have the name of one of the host's.
    let own = addresses.iter().filter(|address| address.name == name && address.index.map(i64::from) == index);
    let (v4, v6): (Vec<_>, Vec<_>) = own.map(Interface::ip).partition(|address| address.is_ipv4());
    let device = std::fs::read_link(directory.join("device")).unwrap_or_default();
    let address = device.file_name().and_then(|address| address.to_str()).filter(|address| address.contains(':'));
    json!({
        "Name": name,
        "Iface": name,
        "IfIndex": index,
        "Speed": number("speed").unwrap_or(-1),
        "NumaNode": number("device/numa_node").unwrap_or(-1),
        "Enable": read(&directory.join("operstate")).as_deref() == Some("up"),
        "Addr": { "IPV4": v4, "IPV6": v6 },
        "PCIAddr": address.unwrap_or_default(),
    })
}

#[cfg(test)]
mod tests {
    use super::super::sysfs::tests::host_with;
    use super::*;

    #[test]
    fn names_what_is_known_and_omits_what_is_empty() {
        let interfaces = [("eth0", "up", 25_000), ("eth1", "down", 100_000)].map(|(name, state, speed)| {
            ["device/numa_node=1".into(), format!("operstate={state}"), format!("speed={speed}")]
                .map(|file| format!("sys/class/net/{name}/{file}"))
        });
        let others = [
            "C/online=0-3",
            "proc/meminfo=MemTotal: 2048 kB",
            "proc/cpuinfo=flags\t: avx512f avx2",
            "sys/class/net/lo/speed=999999",
        ];
        let (_root, host) =
            host_with(&interfaces.iter().flatten().map(String::as_str).chain(others).collect::<Vec<_>>());
        let properties = host.read_properties().unwrap();
        let quantities: Vec<_> = (0..4).map(|index| &properties[index]["propertyQuantity"]).collect();
        assert_eq!(quantities, ["1", "25k", "4", "2Mi"]);
        assert_eq!(properties[4], json!({ "propertyName": "cis", "propertyValues": ["avx2", "avx512"] }));
        let first: Value = serde_json::from_str(properties[5]["propertyValues"][0].as_str().unwrap()).unwrap();
        assert_eq!([&first["Iface"], &first["NumaNode"], &first["Enable"]], [&json!("eth0"), &json!(1), &json!(true)]);

        let (_root, bare) = host_with(&["C/online=0"]);
        let properties = bare.read_properties().unwrap();
        assert!(
            properties.as_array().unwrap().iter().map(|property| &property["propertyName"]).eq(["numa", "nbw", "cpu"])
        );
    }
}
