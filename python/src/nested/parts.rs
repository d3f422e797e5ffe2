//! What one Python object stores: its items, its attributes and its slots.

use std::collections::HashSet;
use std::fmt;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{
    PyBool, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet, PyString, PyTuple, PyType,
};
use pyo3::{ffi, intern};

use crate::objects::instance_dict;

/// An item's place in its container.
pub enum Key<'py> {
    Index(usize),
    /// Exactly a `str` or an `int`.
    Name(Bound<'py, PyAny>),
}

impl<'py> Key<'py> {
    fn new(index: usize, key: Bound<'py, PyAny>) -> Self {
        let is_number = || key.is_exact_instance_of::<PyInt>() && key.extract::<i64>().is_ok();
        if key.is_exact_instance_of::<PyString>() || is_number() {
            Self::Name(key)
        } else {
            Self::Index(index)
        }
    }

    fn is(&self, name: &str) -> bool {
        matches!(self, Self::Name(key) if key.cast::<PyString>().is_ok_and(|it| it == name))
    }
}

impl fmt::Display for Key<'_> {
    /// Not by `str()`, which would run the job's signal handlers.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(f),
            Self::Name(key) => match key.cast::<PyString>() {
                Ok(text) => f.write_str(&text.to_string_lossy()),
                Err(_) => key.extract::<i64>().unwrap_or_default().fmt(f),
            },
        }
    }
}

type List<'py> = Vec<(Key<'py>, Bound<'py, PyAny>)>;

pub enum Kind {
    /// It holds no data of the call's: a number, a text, code, or a service such as a logger.
    Atom,
    /// It may hold values that cannot be got at, and why.
    Closed(&'static str),
    /// A list, a tuple, a dict or a dataclass.
    Container,
    Object,
}

pub struct Parts<'py> {
    pub list: List<'py>,
    pub is_keyed: bool,
    pub is_unordered: bool,
    /// Whether it took a look at the object's classes.
    pub was_opened: bool,
}

/// The classes that are treated apart.
struct Known {
    atoms: Vec<Py<PyType>>,
    closed: Vec<(Py<PyType>, &'static str)>,
    /// Those that stand for the container in their `data`.
    wrappers: Vec<Py<PyType>>,
    tensor: Option<Py<PyType>>,
    parameter: Option<Py<PyType>>,
    module: Option<Py<PyType>>,
    function: Option<Py<PyType>>,
    slot: Option<Py<PyType>>,
    get_referents: Option<Py<PyAny>>,
}

impl Known {
    fn get(py: Python<'_>) -> &'static Self {
        static KNOWN: PyOnceLock<Known> = PyOnceLock::new();
        KNOWN.get(py).unwrap_or_else(|| {
            // Outside the cell's lock, since a thread that holds the import lock may come here too.
            let known = Self::look_up(py);
            KNOWN.get_or_init(py, || known)
        })
    }

    /// Torch has imported all these modules but `gc`, which is built in.
    fn look_up(py: Python<'_>) -> Self {
        let modules = py.import("sys").and_then(|it| it.getattr("modules")).ok();
        let class = |path: &str| {
            let (module, name) = path.rsplit_once('.')?;
            let found = modules.as_ref()?.get_item(module).ok()?.getattr(name).ok()?;
            Some(found.cast_into::<PyType>().ok()?.unbind())
        };
        let atoms = [
            "builtins.str",
            "builtins.int",
            "builtins.float",
            "builtins.bytes",
            "builtins.type",
            "torch.dtype",
            "torch.device",
            "types.ModuleType",
            "types.MethodType",
            "types.BuiltinFunctionType",
            "types.CodeType",
            "types.FrameType",
            "enum.Enum",
            "logging.Logger",
            "torch.optim.Optimizer",
            "torch.utils.data.Dataset",
            "torch.utils.data.DataLoader",
        ];
        let closed = [
            ("types.GeneratorType", "a generator's values are yet to be made"),
            ("numpy.ndarray", "a NumPy array is not read"),
            ("torch._C.ScriptObject", "only TorchScript knows what it holds"),
            ("torch._C.Future", "a future's value may not be ready"),
        ];
        let wrappers = ["collections.UserDict", "collections.UserList"];
        let get_referents = py.import("gc").and_then(|it| it.getattr("get_referents"));
        Self {
            atoms: atoms.into_iter().filter_map(class).collect(),
            closed: closed.into_iter().filter_map(|(it, why)| Some((class(it)?, why))).collect(),
            wrappers: wrappers.into_iter().filter_map(class).collect(),
            tensor: class("torch.Tensor"),
            parameter: class("torch.nn.Parameter"),
            module: class("torch.nn.Module"),
            function: class("types.FunctionType"),
            slot: class("types.MemberDescriptorType"),
            get_referents: get_referents.ok().map(Bound::unbind),
        }
    }
}

pub fn kind_of(value: &Bound<'_, PyAny>) -> Kind {
    if is_sequence(value) || value.is_instance_of::<PyDict>() {
        return Kind::Container;
    }
    if is_scalar(value) {
        return Kind::Atom;
    }
    let (py, known) = (value.py(), Known::get(value.py()));
    if is_any(value, &known.atoms) {
        return Kind::Atom;
    }
    if let Some((_, why)) = known.closed.iter().find(|(class, _)| is_any(value, [class])) {
        return Kind::Closed(why);
    }
    let fields = intern!(py, "__dataclass_fields__");
    let is_dataclass = namespaces(value).any(|it| it.contains(fields).unwrap_or(false));
    if is_dataclass && !is_any(value, &known.module) { Kind::Container } else { Kind::Object }
}

/// The items of `value`, if it is a list or a tuple.
pub fn items<'py>(value: &Bound<'py, PyAny>) -> Option<Vec<Bound<'py, PyAny>>> {
    match value.cast::<PyTuple>() {
        Ok(tuple) => Some(tuple.iter().collect()),
        Err(_) => Some(value.cast::<PyList>().ok()?.iter().collect()),
    }
}

/// The same, unless it is of a subclass, which may store more.
pub fn plain_items<'py>(value: &Bound<'py, PyAny>) -> Option<Vec<Bound<'py, PyAny>>> {
    let is_plain =
        value.is_exact_instance_of::<PyTuple>() || value.is_exact_instance_of::<PyList>();
    is_plain.then(|| items(value))?
}

/// What `value` stores, unless that is more than `room` items.
pub fn of<'py>(value: &Bound<'py, PyAny>, room: usize) -> Option<Parts<'py>> {
    if room == 0 || length(value) > room {
        return None;
    }
    let dict = value.cast::<PyDict>().ok();
    let numbered = |items: Vec<_>| (0..).map(Key::Index).zip(items).collect();
    let own = dict.map(entries).or_else(|| items(value).map(numbered));
    let is_builtin = value.is_exact_instance_of::<PyTuple>()
        || value.is_exact_instance_of::<PyList>()
        || value.is_exact_instance_of::<PyDict>();
    let mut parts = Parts {
        list: Vec::new(),
        is_keyed: dict.is_some(),
        is_unordered: value.is_instance_of::<PySet>() || value.is_instance_of::<PyFrozenSet>(),
        was_opened: !is_builtin,
    };
    match own {
        Some(list) if is_builtin => parts.list = list,
        Some(list) => parts.add_subclass(value, list),
        None => parts.add_object(value),
    }
    (parts.list.len() <= room).then_some(parts)
}

impl<'py> Parts<'py> {
    /// A model's output in `transformers` has each item as an attribute too.
    fn add_subclass(&mut self, value: &Bound<'py, PyAny>, items: List<'py>) {
        let mut others = attributes(value);
        others.retain(|(_, it)| !is_scalar(it) && !items.iter().any(|(_, item)| item.is(it)));
        self.is_keyed |= !others.is_empty();
        self.list = items;
        self.list.append(&mut others);
    }

    fn add_object(&mut self, value: &Bound<'py, PyAny>) {
        let known = Known::get(value.py());
        if is_any(value, &known.function) {
            self.list = (0..).map(Key::Index).zip(captured_tensors(value)).collect();
            return;
        }
        let (is_module, is_wrapper) =
            (is_any(value, &known.module), is_any(value, &known.wrappers));
        let named = attributes(value);
        let mut listed: HashSet<_> = named.iter().map(|(_, it)| it.as_ptr()).collect();
        listed.extend(instance_dict(value).map(|it| it.as_ptr()));
        self.is_keyed = !named.is_empty();
        for (key, part) in named {
            let is_table = is_wrapper && key.is("data")
                || is_module && ["_parameters", "_buffers", "_modules"].iter().any(|it| key.is(it));
            match is_table.then(|| of(&part, super::MAX_ITEMS)).flatten() {
                Some(table) => self.list.extend(table.list),
                // A module's other attributes are its settings and its hooks.
                None if is_module && !crate::tensor::is_tensor(&part) => {}
                None => self.list.push((key, part)),
            }
        }
        // What a type that is written in C holds, as a set, a deque or an iterator.
        let unnamed = referents(value).into_iter();
        let unnamed =
            unnamed.filter(|it| !listed.contains(&it.as_ptr()) && !it.is_instance_of::<PyType>());
        self.list.extend((0..).map(Key::Index).zip(unnamed));
    }
}

fn is_sequence(value: &Bound<'_, PyAny>) -> bool {
    value.is_instance_of::<PyTuple>() || value.is_instance_of::<PyList>()
}

fn is_scalar(value: &Bound<'_, PyAny>) -> bool {
    value.is_none()
        || value.is_exact_instance_of::<PyBool>()
        || value.is_exact_instance_of::<PyInt>()
        || value.is_exact_instance_of::<PyFloat>()
        || value.is_exact_instance_of::<PyString>()
}

/// Unlike `isinstance`, this asks neither `value` nor an abstract class.
fn is_any<'a>(value: &Bound<'_, PyAny>, classes: impl IntoIterator<Item = &'a Py<PyType>>) -> bool {
    // SAFETY: the thread is attached, `value` is alive, and each class is a live type.
    let is_a = |class: &Py<PyType>| unsafe {
        ffi::PyObject_TypeCheck(value.as_ptr(), class.as_ptr().cast()) != 0
    };
    classes.into_iter().any(is_a)
}

/// The number of items in a list, a tuple or a dict, and otherwise 0.
fn length(value: &Bound<'_, PyAny>) -> usize {
    (value.cast::<PyTuple>().map(|it| it.len()))
        .or_else(|_| value.cast::<PyList>().map(|it| it.len()))
        .or_else(|_| value.cast::<PyDict>().map(|it| it.len()))
        .unwrap_or(0)
}

fn entries<'py>(dict: &Bound<'py, PyDict>) -> List<'py> {
    dict.iter().enumerate().map(|(index, (key, item))| (Key::new(index, key), item)).collect()
}

/// Those in its `__dict__`, and those in its slots.
fn attributes<'py>(value: &Bound<'py, PyAny>) -> List<'py> {
    let (py, known) = (value.py(), Known::get(value.py()));
    let mut found = instance_dict(value).as_ref().map(entries).unwrap_or_default();
    let slotted =
        namespaces(value).filter(|it| it.contains(intern!(py, "__slots__")).is_ok_and(|it| it));
    for namespace in slotted {
        let members = namespace.call_method0(intern!(py, "items")).and_then(|it| it.try_iter());
        let members = members.into_iter().flatten().flatten();
        for (name, member) in
            members.flat_map(|it| it.extract::<(Bound<'_, PyAny>, Bound<'_, PyAny>)>())
        {
            if is_any(&member, &known.slot)
                && let Ok(part) = member.call_method1(intern!(py, "__get__"), (value,))
            {
                found.push((Key::new(found.len(), name), part));
            }
        }
    }
    found
}

/// Those of a tensor, if it has any. A parameter's, and those of a wrapper, are a library's own.
pub fn attributes_of_tensor<'py>(tensor: &Bound<'py, PyAny>) -> Option<Bound<'py, PyDict>> {
    let (py, known) = (tensor.py(), Known::get(tensor.py()));
    let attributes = instance_dict(tensor).filter(|it| !it.is_empty())?;
    let handler =
        |class: &Bound<'py, PyType>| class.getattr(intern!(py, "__torch_dispatch__")).ok();
    let is_wrapper = !handler(&tensor.get_type())?.is(handler(known.tensor.as_ref()?.bind(py))?);
    (!is_wrapper && !is_any(tensor, &known.parameter)).then_some(attributes)
}

/// The `__dict__` of each class of `value`.
fn namespaces<'py>(value: &Bound<'py, PyAny>) -> impl Iterator<Item = Bound<'py, PyAny>> {
    let py = value.py();
    let classes = stored(&value.get_type(), intern!(py, "__mro__")).and_then(|it| items(&it));
    classes.into_iter().flatten().filter_map(move |it| stored(&it, intern!(py, "__dict__")))
}

/// An attribute that the interpreter keeps, past any `__getattribute__` of a metaclass.
fn stored<'py>(
    owner: &Bound<'py, PyAny>,
    name: &Bound<'py, PyString>,
) -> Option<Bound<'py, PyAny>> {
    // SAFETY: the thread is attached and both are alive. The result is a new reference, or null
    // with an exception set.
    let found = unsafe {
        let found = ffi::PyObject_GenericGetAttr(owner.as_ptr(), name.as_ptr());
        Bound::from_owned_ptr_or_err(owner.py(), found)
    };
    found.ok()
}

/// What the garbage collector knows it to refer to.
fn referents<'py>(value: &Bound<'py, PyAny>) -> Vec<Bound<'py, PyAny>> {
    let find = Known::get(value.py()).get_referents.as_ref();
    let found = find.and_then(|it| it.bind(value.py()).call1((value,)).ok());
    found.as_ref().and_then(items).unwrap_or_default()
}

/// The other things in a closure are its surroundings, which may be the whole trainer.
fn captured_tensors<'py>(function: &Bound<'py, PyAny>) -> Vec<Bound<'py, PyAny>> {
    let cells = stored(function, intern!(function.py(), "__closure__")).and_then(|it| items(&it));
    let captured = cells.iter().flatten().flat_map(referents);
    captured.filter(crate::tensor::is_tensor).collect()
}
