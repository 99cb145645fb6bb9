//! The gRPC bindings, which the agent uses too. They are not part of the stable API.
#![allow(missing_docs, reason = "generated")]

/// How a plugin introduces itself.
pub mod registration {
    include!("generated/registration.rs");

    pub const REPORTER_TYPE: &str = "ReporterPlugin";
    pub const REPORTER_VERSION: &str = "v1alpha1";
}

/// What a reporter plugin serves.
pub mod reporter {
    include!("generated/reporter.rs");

    /// The one kind that can be reported.
    pub fn report_kind() -> GroupVersionKind {
        GroupVersionKind {
            group: "node.katalyst.kubewharf.io".into(),
            version: "v1alpha1".into(),
            kind: "CustomNodeResource".into(),
        }
    }
}
