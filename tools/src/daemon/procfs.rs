//! What `/proc` says of a process. Each answer is empty for one that is out of sight.

/// `pid`, then its ancestors short of the first process, as Kineto lists them.
pub fn lineage(pid: u32) -> Vec<u32> {
    let parent = |pid: &u32| {
        let stat = read(*pid, "stat");
        let parent = stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok();
        parent.filter(|&parent| parent > 1)
    };
    std::iter::successors(Some(pid), parent).take(64).collect()
}

/// A variable of the environment that `pid` started with.
pub fn variable(pid: u32, name: &str) -> Option<String> {
    let environment = read(pid, "environ");
    let value = environment.split('\0').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
    value.filter(|value| !value.is_empty()).map(str::to_owned)
}

/// A path from here to the file that `pid` has mapped, and whose own path ends with `ending`.
pub fn mapped_file(pid: u32, ending: &str) -> Option<String> {
    let maps = read(pid, "maps");
    let line = maps.lines().find(|line| line.ends_with(ending))?;
    Some(format!("/proc/{pid}/root{}", &line[line.find('/')?..]))
}

/// Whether `pid` is torch's launcher, which imports torch but does not train.
pub fn is_launcher(pid: u32) -> bool {
    const NAMES: [&str; 3] = ["torchrun", "torch.distributed.run", "torch.distributed.launch"];
    let words = read(pid, "cmdline");
    words.split('\0').take(4).any(|word| NAMES.contains(&word.rsplit('/').next().unwrap_or(word)))
}

fn read(pid: u32, file: &str) -> String {
    let bytes = std::fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}
