//! Where a caller may have results written.

use std::path::{Component, Path, PathBuf};

/// The roots under which any job may be told to write.
#[derive(Debug, Clone)]
pub struct Outputs(Vec<PathBuf>);

impl Outputs {
    /// With no `roots`, the temporary directory.
    pub fn new(mut roots: Vec<PathBuf>) -> Self {
        if roots.is_empty() {
            roots = vec!["/tmp".into(), std::env::temp_dir()];
            roots.dedup();
        }
        Self(roots)
    }

    /// Fails unless `dir`, with its links followed, is under a root or under `control`.
    pub fn check(&self, dir: &Path, control: Option<&Path>) -> Result<(), String> {
        // The job would fill it in after this check, and its receipt would tell the caller the value.
        if dir.to_string_lossy().contains('$') {
            return Err(format!(
                "cannot write in {dir:?}: a daemon's caller may not use the job's variables; give the path without `$`"
            ));
        }
        if !dir.is_absolute() || dir.components().any(|part| part == Component::ParentDir) {
            return Err(format!("cannot write in {dir:?}; give an absolute path without `..`"));
        }
        let roots: Vec<_> =
            control.into_iter().chain(self.0.iter().map(PathBuf::as_path)).collect();
        let is_under = |real: PathBuf| {
            roots.iter().filter_map(|it| resolve(it)).any(|it| real.starts_with(it))
        };
        if resolve(dir).is_some_and(is_under) {
            return Ok(());
        }
        let roots: Vec<_> = roots.iter().map(|root| root.display().to_string()).collect();
        Err(format!(
            "may not write in {}; choose a path under {}, or start the daemon with --allow-output",
            dir.display(),
            roots.join(" or ")
        ))
    }
}

/// `path` without links, of which the end may not exist yet. `None` if a link leads nowhere.
fn resolve(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|it| it.symlink_metadata().is_ok())?;
    Some(existing.canonicalize().ok()?.join(path.strip_prefix(existing).ok()?))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_path_counts_where_it_leads() {
        let top = tempfile::tempdir().unwrap();
        let at = |path: &str| top.path().join(path);
        std::fs::create_dir(at("allowed")).unwrap();
        symlink(top.path(), at("allowed/out")).unwrap();
        symlink(at("absent"), at("allowed/dangling")).unwrap();
        let outputs = Outputs::new(vec![at("allowed")]);
        let allows = |path| outputs.check(&at(path), Some(&at("job"))).is_ok();

        for path in ["allowed", "allowed/new/deep", "job/traces", "allowed/out/allowed"] {
            assert!(allows(path), "{path}");
        }
        for path in ["", "allowed2", "allowed/new/../../x", "allowed/out/x", "allowed/dangling/x"] {
            assert!(!allows(path), "{path}");
        }
        assert!(outputs.check(&at("allowed/$HOME"), None).unwrap_err().contains("variables"));
        assert!(outputs.check(Path::new("allowed"), None).unwrap_err().contains("absolute"));
    }
}
