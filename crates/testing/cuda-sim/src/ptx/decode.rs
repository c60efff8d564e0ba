//! From a kernel's statements to its program.

use std::collections::HashMap;

use super::opcode::Opcode;
use super::parse::{Function, Module, Operand, Statement, Variable, type_size};
use super::program::{Access, Action, Instruction, Program, Pure, Register, Shuffle, Space, ZERO};
use super::scope::{Binding, Scopes};
use super::{convert, float, integer};

/// A register whose value nobody reads, the carry flag, and three for steps between.
const SINK: Register = ZERO + 1;
const CARRY: Register = ZERO + 2;
const SPARE: [Register; 3] = [ZERO + 3, ZERO + 4, ZERO + 5];

const COPY: Pure = |a, _, _, _| a;

/// `globals` has the address of each of the module's variables.
pub fn decode(
    module: &Module<'_>,
    kernel: &Function<'_>,
    globals: &[u64],
) -> Result<Program, String> {
    let program = Program {
        name: kernel.name.to_owned(),
        registers: SPARE[2] + 1,
        shared: vec![0],
        max_threads: kernel.max_threads,
        ..Program::default()
    };
    let (constants, scopes) = (HashMap::new(), Scopes::new());
    let mut decoder =
        Decoder { module, program, constants, scopes, callers: vec![], guard: None, line: 0 };
    for (variable, &address) in module.variables.iter().zip(globals) {
        match variable.space {
            ".shared" => decoder.declare(variable),
            _ => decoder.scopes.bind(variable.name, Binding::Variable(Space::Global, address)),
        }
    }
    decoder.scopes.open();
    for (index, parameter) in kernel.parameters.iter().enumerate() {
        let address = Space::Parameter.address(index);
        decoder.scopes.bind(parameter.name, Binding::Variable(Space::Parameter, address));
        decoder.program.parameters.push(parameter.bytes.unwrap_or(0));
    }
    decoder.body(kernel)?;
    decoder.emit(Action::Exit, SINK, &[]);
    // The module's shared arrays count only for the kernels that name them.
    for (index, bytes) in decoder.program.shared.iter_mut().enumerate() {
        *bytes *= usize::from(decoder.constants.contains_key(&Space::Shared.address(index)));
    }
    Ok(decoder.program)
}

struct Decoder<'a> {
    module: &'a Module<'a>,
    program: Program,
    constants: HashMap<u64, Register>,
    scopes: Scopes<'a>,
    callers: Vec<&'a str>,
    /// Those of the statement in hand.
    guard: Option<(Register, bool)>,
    line: u32,
}

impl<'a> Decoder<'a> {
    fn fresh(&mut self, count: u32) -> Register {
        self.program.registers += count;
        self.program.registers - count
    }

    fn constant(&mut self, value: u64) -> Register {
        if let Some(&register) = self.constants.get(&value) {
            return register;
        }
        let register = self.fresh(1);
        self.constants.insert(value, register);
        self.program.constants.push((register, value));
        register
    }

    /// A call's parameters are local variables.
    fn declare(&mut self, variable: &Variable<'a>) {
        let (space, sizes) = match variable.space {
            ".shared" => (Space::Shared, &mut self.program.shared),
            _ => (Space::Local, &mut self.program.locals),
        };
        let index = variable.bytes.map_or(0, |_| sizes.len());
        sizes.extend(variable.bytes);
        self.scopes.bind(variable.name, Binding::Variable(space, space.address(index)));
    }

    fn named(&mut self, name: &str) -> Option<Register> {
        if let Some((group, axis)) = name.split_once('.') {
            let group =
                ["%tid", "%ntid", "%ctaid", "%nctaid"].iter().position(|own| *own == group)?;
            return Some(
                (3 * group + ["x", "y", "z"].iter().position(|own| *own == axis)?) as Register,
            );
        }
        match self.scopes.find(name) {
            Some(Binding::Register(register)) => Some(register),
            Some(Binding::Variable(_, address)) => Some(self.constant(address)),
            _ if name == "WARP_SZ" => Some(self.constant(32)),
            _ => (name == "_").then_some(SINK),
        }
    }

    /// The registers of the operands, with lists spread out.
    fn registers(&mut self, operands: &[Operand<'_>]) -> Option<Vec<Register>> {
        let mut registers = Vec::new();
        for operand in operands {
            match operand {
                Operand::Name(name) | Operand::Address(name, _) => {
                    registers.push(self.named(name)?)
                }
                Operand::Number(value) => registers.push(self.constant(*value)),
                Operand::List(items) => registers.extend(self.registers(items)?),
            }
        }
        Some(registers)
    }

    fn emit(&mut self, action: Action, to: Register, given: &[Register]) {
        let from = std::array::from_fn(|index| given.get(index).copied().unwrap_or(ZERO));
        let (guard, line) = (self.guard, self.line);
        self.program.instructions.push(Instruction { action, guard, to, from, line });
    }

    fn pure(&mut self, function: Pure, to: Register, from: &[Register]) {
        self.emit(Action::Pure(function), to, from);
    }

    fn body(&mut self, function: &'a Function<'a>) -> Result<(), String> {
        const END: &str = "";
        let (mut labels, mut jumps) = (HashMap::new(), Vec::new());
        for (line, statement) in &function.body {
            let next = self.program.instructions.len();
            match statement {
                Statement::Open => self.scopes.open(),
                Statement::Close => self.scopes.close(),
                Statement::Variable(variable) => self.declare(variable),
                Statement::Label(label) => drop(labels.insert(*label, next)),
                &Statement::Registers(name, count) => {
                    let first = self.fresh(count.unwrap_or(1));
                    let binding =
                        count.map_or(Binding::Register(first), |n| Binding::Range(first, n));
                    self.scopes.bind(name, binding);
                }
                Statement::Instruction { guard, opcode, operands } => {
                    let unknown = || format!("line {line}: cannot run {opcode} {operands:?}");
                    let guard = guard.map(|(name, holds)| Some((self.named(name)?, holds)));
                    (self.guard, self.line) =
                        (guard.map(|g| g.ok_or_else(unknown)).transpose()?, *line);
                    match (*opcode, &operands[..]) {
                        ("bra" | "bra.uni", [Operand::Name(label)]) => jumps.push((next, *label)),
                        ("ret", []) => jumps.push((next, END)),
                        ("call" | "call.uni", _) if self.guard.is_none() => {
                            self.call(operands).ok_or_else(unknown)??;
                        }
                        _ => self.instruction(opcode, operands).ok_or_else(unknown)?,
                    }
                    if jumps.last().is_some_and(|jump| jump.0 == next) {
                        self.emit(Action::Branch(0), SINK, &[]);
                    }
                }
            }
        }
        labels.insert(END, self.program.instructions.len());
        for (at, label) in jumps {
            let target =
                labels.get(label).ok_or(format!("{} has no label {label}", function.name))?;
            self.program.instructions[at].action = Action::Branch(*target);
        }
        self.guard = None;
        Ok(())
    }

    /// Inlines a call. Recursion is not supported.
    fn call(&mut self, operands: &[Operand<'_>]) -> Option<Result<(), String>> {
        let (results, name, arguments) = match operands {
            [Operand::List(results), Operand::Name(name), Operand::List(arguments)] => {
                (&results[..], name, arguments)
            }
            [Operand::Name(name), Operand::List(arguments)] => (&[][..], name, arguments),
            _ => return None,
        };
        let callee = self.module.functions.iter().find(|function| function.name == *name)?;
        let mut scopes = self.scopes.for_callee();
        let formals = callee.results.iter().chain(&callee.parameters);
        for (formal, actual) in formals.zip(results.iter().chain(arguments)) {
            let Operand::Name(actual) = actual else { return None };
            scopes.bind(formal.name, self.scopes.find(actual)?);
        }
        if self.callers.contains(&callee.name) {
            return None;
        }
        self.callers.push(callee.name);
        let own = std::mem::replace(&mut self.scopes, scopes);
        let outcome = self.body(callee);
        self.scopes = own;
        self.callers.pop();
        Some(outcome)
    }

    fn instruction(&mut self, text: &str, operands: &[Operand<'_>]) -> Option<()> {
        let (opcode, registers) = (&mut Opcode::new(text), self.registers(operands)?);
        let kind = opcode.kind();
        match (opcode.name, &registers[..]) {
            ("exit", []) => self.emit(Action::Exit, SINK, &[]),
            // Threads run one at a time, so their writes are in order already.
            ("membar", []) if opcode.flag("sys") => {}
            ("trap", []) => self.emit(Action::Trap, SINK, &[]),
            ("ld" | "st" | "atom" | "red", _) => self.memory(opcode, kind, operands, &registers)?,
            ("bar" | "barrier" | "shfl" | "vote", _) => self.collective(opcode, &registers)?,
            ("match", &[to, value, members]) if text == "match.any.sync.b64" => {
                self.emit(Action::Match, to, &[value, ZERO, ZERO, members]);
                return Some(());
            }
            ("mov", &[to, from]) => self.pure(COPY, to, &[from]),
            ("mov", &[a, b, c]) => {
                let half = self.constant(4 * type_size(kind)? as u64);
                if matches!(operands[0], Operand::List(_)) {
                    self.pure(COPY, a, &[c]);
                    self.pure(|word, half, _, _| word >> half, b, &[c, half]);
                } else {
                    let join: Pure = |low, high, half, _| high << half | low & ((1 << half) - 1);
                    self.pure(join, a, &[b, c, half]);
                }
            }
            ("selp", [to, from @ ..]) => {
                self.pure(|a, b, p, _| if p & 1 == 1 { a } else { b }, *to, from)
            }
            ("cvta", &[to, from]) => {
                let (inward, space) = (opcode.flag("to"), space(opcode)?);
                let window = if space == Space::Shared { space.window() } else { 0 };
                let shift = self.constant(if inward { window.wrapping_neg() } else { window });
                self.pure(|a, b, _, _| a.wrapping_add(b), to, &[from, shift]);
            }
            (_, [to, from @ ..]) if from.len() <= 4 => self.arithmetic(opcode, kind, *to, from)?,
            _ => return None,
        }
        opcode.is_spent().then_some(())
    }

    fn arithmetic(
        &mut self,
        opcode: &mut Opcode<'_>,
        kind: &str,
        to: Register,
        from: &[Register],
    ) -> Option<()> {
        let (sets_carry, takes_carry) =
            (opcode.flag("cc"), ["addc", "subc", "madc"].contains(&opcode.name));
        if kind == "u32" && (sets_carry || takes_carry) {
            let [a, b, c] = [0, 1, 2].map(|index| from.get(index).copied().unwrap_or(ZERO));
            self.pure(
                integer::with_carry(opcode)?,
                to,
                &[a, b, c, if takes_carry { CARRY } else { ZERO }],
            );
            self.pure(|sum, _, _, _| sum >> 32 & 1, if sets_carry { CARRY } else { SINK }, &[to]);
            return Some(());
        }
        let (source, mut from) =
            (if opcode.name == "cvt" { opcode.kind() } else { kind }, from.to_vec());
        let flushes = source == "f32" && opcode.flag("ftz");
        for (register, spare) in from.iter_mut().zip(SPARE).filter(|_| flushes) {
            self.pure(float::flush, spare, &[std::mem::replace(register, spare)]);
        }
        let saturates = kind == "f32" && opcode.flag("sat");
        let mut steps = match (opcode.name, kind) {
            _ if sets_carry => return None,
            ("cvt", _) => convert::steps(kind, source, opcode.first())?,
            (name, "pred") => vec![integer::predicate(name)?],
            (_, "f32" | "f64") => vec![float::operation(opcode, kind)?],
            (name, _) => {
                if ["div", "rem"].contains(&name) {
                    let mask = u64::MAX >> (64 - 8 * type_size(kind)?);
                    self.emit(Action::CheckDivisor(mask), SINK, from.get(1..)?);
                }
                vec![integer::operation(opcode, kind)?]
            }
        };
        steps.extend(
            (flushes && kind == "f32" && opcode.name != "setp").then_some(float::flush as Pure),
        );
        steps.extend(saturates.then_some(float::saturate as Pure));
        for step in steps {
            self.pure(step, to, &std::mem::replace(&mut from, vec![to]));
        }
        Some(())
    }

    fn memory(
        &mut self,
        opcode: &mut Opcode<'_>,
        kind: &str,
        operands: &[Operand<'_>],
        registers: &[Register],
    ) -> Option<()> {
        let (base, offset) = operands.iter().find_map(|operand| match operand {
            Operand::Address(base, offset) => Some((*base, *offset)),
            _ => None,
        })?;
        let space = match (space(opcode), self.scopes.find(base)?) {
            (Some(Space::Parameter), Binding::Variable(own, _)) => Some(own),
            (space, _) => space,
        };
        opcode.flag("volatile");
        let access = Access {
            space,
            offset: offset.try_into().ok()?,
            bytes: type_size(kind)? as u8,
            count: opcode.one_of(&["v2", "v4"]).get(1..).map_or(Some(1), |n| n.parse().ok())?,
            signed: kind.starts_with('s'),
            cached: opcode.flag("nc"),
        };
        let is_whole = registers.len() == 1 + usize::from(access.count);
        match (opcode.name, registers) {
            ("ld", [to @ .., address]) if is_whole => self.emit(Action::Load(access), *address, to),
            ("st", [address, from @ ..]) if is_whole => {
                self.emit(Action::Store(access), *address, from)
            }
            ("atom", [to, from @ ..]) => {
                self.emit(Action::Atomic(access, atomic(opcode, kind)?), *to, from)
            }
            ("red", from) => self.emit(Action::Atomic(access, atomic(opcode, kind)?), SINK, from),
            _ => return None,
        }
        Some(())
    }

    fn collective(&mut self, opcode: &mut Opcode<'_>, registers: &[Register]) -> Option<()> {
        let (whole_block, synced) = (self.constant(0), opcode.flag("sync"));
        match (opcode.name, opcode.first(), registers) {
            ("bar" | "barrier", "", &[id]) if synced && id == whole_block => {
                self.emit(Action::Barrier(COPY), SINK, &[]);
            }
            ("bar" | "barrier", "red", &[to, id, holds]) if id == whole_block => {
                let result: Pure = match opcode.first() {
                    "popc" => COPY,
                    "or" => |count, _, _, _| (count > 0).into(),
                    "and" => |count, all, _, _| (count == all).into(),
                    _ => return None,
                };
                self.emit(Action::Barrier(result), to, &[holds]);
            }
            ("vote", mode, &[to, holds, members]) if synced => {
                let result: Pure = match mode {
                    "ballot" => COPY,
                    "any" => |ballot, _, _, _| (ballot != 0).into(),
                    "all" => |ballot, members, _, _| (ballot == members).into(),
                    _ => return None,
                };
                self.emit(Action::Vote(result), to, &[holds, ZERO, ZERO, members]);
            }
            ("shfl", mode, &[to, ref valid @ .., value, lane, clamp, members]) if synced => {
                let index = ["up", "down", "bfly", "idx"].iter().position(|own| *own == mode)?;
                let mode = [Shuffle::Up, Shuffle::Down, Shuffle::Butterfly, Shuffle::Index][index];
                self.emit(Action::Shuffle(mode), to, &[value, lane, clamp, members]);
                self.pure(
                    |result, _, _, _| result >> 32,
                    valid.first().copied().unwrap_or(SINK),
                    &[to],
                );
            }
            _ => return None,
        }
        Some(())
    }
}

fn space(opcode: &mut Opcode<'_>) -> Option<Space> {
    match opcode.one_of(&["global", "const", "shared", "local", "param"]) {
        "global" | "const" => Some(Space::Global),
        "shared" => Some(Space::Shared),
        "local" => Some(Space::Local),
        "param" => Some(Space::Parameter),
        _ => None,
    }
}

/// The new value, from the old one and the operands.
fn atomic(opcode: &mut Opcode<'_>, kind: &str) -> Option<Pure> {
    match (opcode.first(), kind) {
        ("exch", _) => Some(|_, new, _, _| new),
        ("cas", "b32") => {
            Some(|old, expected, new, _| if old as u32 == expected as u32 { new } else { old })
        }
        ("cas", "b64") => Some(|old, expected, new, _| if old == expected { new } else { old }),
        ("add", "f32") => Some(|old, term, _, _| {
            let [old, term] = [old, term].map(|bits| float::single(float::flush(bits, 0, 0, 0)));
            float::flush((old + term).to_bits().into(), 0, 0, 0)
        }),
        ("add", "f64") => float::operation(&mut Opcode::new("add"), kind),
        (name, _) => integer::operation(&mut Opcode::new(name), kind),
    }
}
