//! PTX's syntax.

type Result<T> = std::result::Result<T, String>;

#[derive(Default)]
pub struct Module<'a> {
    pub variables: Vec<Variable<'a>>,
    pub functions: Vec<Function<'a>>,
}

#[derive(Clone)]
pub struct Variable<'a> {
    pub space: &'a str,
    pub name: &'a str,
    /// `None` for an array of unknown size.
    pub bytes: Option<usize>,
    pub initial: Vec<u8>,
}

pub struct Function<'a> {
    pub name: &'a str,
    pub is_kernel: bool,
    pub results: Vec<Variable<'a>>,
    pub parameters: Vec<Variable<'a>>,
    pub max_threads: Option<u64>,
    pub body: Vec<(u32, Statement<'a>)>,
}

pub enum Statement<'a> {
    Open,
    Close,
    /// One register, or a numbered range of them.
    Registers(&'a str, Option<u32>),
    Variable(Variable<'a>),
    Label(&'a str),
    Instruction {
        guard: Option<(&'a str, bool)>,
        opcode: &'a str,
        operands: Vec<Operand<'a>>,
    },
}

#[derive(Debug)]
pub enum Operand<'a> {
    Name(&'a str),
    Number(u64),
    Address(&'a str, i64),
    /// `{a, b}`, `(a, b)` or `a|b`.
    List(Vec<Operand<'a>>),
}

/// The bytes of a type such as `f32`.
pub fn type_size(name: &str) -> Option<usize> {
    let bits = name.strip_prefix(['b', 's', 'u', 'f'])?.parse().ok()?;
    [8, 16, 32, 64].contains(&bits).then_some(bits / 8)
}

pub fn parse(text: &str) -> Result<Module<'_>> {
    let mut parser = Parser { tokens: tokens(text), at: 0 };
    parser.module().map_err(|message| format!("line {}: {message}", parser.line()))
}

fn tokens(text: &str) -> Vec<(u32, &str)> {
    let in_word = |c: char| c.is_ascii_alphanumeric() || "_$%.\"".contains(c);
    let mut tokens = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        let mut rest = line.split("//").next().unwrap_or_default().trim_start();
        while let Some(first) = rest.chars().next() {
            let len = rest.find(|c| !in_word(c)).unwrap_or(rest.len()).max(first.len_utf8());
            tokens.push((number, &rest[..len]));
            rest = rest[len..].trim_start();
        }
    }
    tokens
}

struct Parser<'a> {
    tokens: Vec<(u32, &'a str)>,
    at: usize,
}

impl<'a> Parser<'a> {
    fn line(&self) -> u32 {
        self.tokens.get(self.at).or(self.tokens.last()).map_or(0, |token| token.0)
    }

    fn peek(&self) -> &'a str {
        self.tokens.get(self.at).map_or("", |token| token.1)
    }

    fn next(&mut self) -> Result<&'a str> {
        let token = self.tokens.get(self.at).ok_or("the text ends early")?.1;
        self.at += 1;
        Ok(token)
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        self.at += usize::from(found);
        found
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) {
            Ok(())
        } else {
            Err(format!("expected {token:?}, but found {:?}", self.peek()))
        }
    }

    /// Items with commas between them, up to and including `end`.
    fn list<T>(&mut self, end: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// An integer, or the bits of a float.
    fn number(&mut self) -> Result<u64> {
        let (negative, token) = (self.eat("-"), self.next()?);
        let digits = token.trim_end_matches('U');
        let value = match digits.split_at_checked(2) {
            Some(("0x" | "0f" | "0F" | "0d" | "0D", hex)) => u64::from_str_radix(hex, 16),
            _ => digits.parse(),
        };
        let value = value.map_err(|_| format!("{token:?} is not a number"))?;
        Ok(if negative { value.wrapping_neg() } else { value })
    }

    fn module(&mut self) -> Result<Module<'a>> {
        let mut module = Module::default();
        while self.at < self.tokens.len() {
            match self.peek() {
                ".version" | ".target" | ".address_size" => self.at += 2,
                ".visible" | ".extern" | ".weak" => self.at += 1,
                ".entry" | ".func" => module.functions.extend(self.function()?),
                ".global" | ".const" | ".shared" => {
                    module.variables.push(self.variable()?);
                    self.expect(";")?;
                }
                other => return Err(format!("unknown directive {other:?}")),
            }
        }
        Ok(module)
    }

    fn variable(&mut self) -> Result<Variable<'a>> {
        let space = self.next()?;
        if self.eat(".align") {
            self.number()?;
        }
        let kind = self.next()?;
        let size = kind.get(1..).and_then(type_size).ok_or(format!("unknown type {kind:?}"))?;
        let name = self.next()?;
        let counts = if self.eat("[") { self.list("]", Self::number)? } else { vec![1] };
        let values = match self.eat("=") {
            true if self.eat("{") => self.list("}", Self::number)?,
            true => vec![self.number()?],
            false => Vec::new(),
        };
        let initial = values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size));
        let bytes = counts.first().map(|&count| count as usize * size);
        Ok(Variable { space, name, bytes, initial: initial.collect() })
    }

    fn parameters(&mut self) -> Result<Vec<Variable<'a>>> {
        if self.eat("(") { self.list(")", Self::variable) } else { Ok(Vec::new()) }
    }

    /// A definition, or `None` for a declaration.
    fn function(&mut self) -> Result<Option<Function<'a>>> {
        let is_kernel = self.next()? == ".entry";
        let (results, name, parameters) = (self.parameters()?, self.next()?, self.parameters()?);
        let mut max_threads = None;
        if self.eat(".maxntid") {
            let mut threads = self.number()?;
            while self.eat(",") {
                threads *= self.number()?;
            }
            max_threads = Some(threads);
        }
        if self.eat(".minnctapersm") {
            self.number()?;
        }
        if self.eat(";") {
            return Ok(None);
        }
        self.expect("{")?;
        let (mut body, mut depth) = (Vec::new(), 1);
        while depth > 0 {
            let line = self.line();
            for statement in self.statements()? {
                depth += i32::from(matches!(statement, Statement::Open));
                depth -= i32::from(matches!(statement, Statement::Close));
                body.push((line, statement));
            }
        }
        body.pop();
        Ok(Some(Function { name, is_kernel, results, parameters, max_threads, body }))
    }

    fn statements(&mut self) -> Result<Vec<Statement<'a>>> {
        if [".local", ".shared", ".param"].contains(&self.peek()) {
            let variable = self.variable()?;
            return self.expect(";").map(|()| vec![Statement::Variable(variable)]);
        }
        let guard = match self.eat("@") {
            true => Some((!self.eat("!"), self.next()?)).map(|(holds, name)| (name, holds)),
            false => None,
        };
        Ok(vec![match self.next()? {
            "{" => Statement::Open,
            "}" => Statement::Close,
            ".pragma" => return self.list(";", Self::next).map(|_| Vec::new()),
            word if word.starts_with(".reg") => {
                self.at += usize::from(word == ".reg");
                return self.list(";", |parser| {
                    let name = parser.next()?;
                    let count =
                        if parser.eat("<") { parser.list(">", Self::number)? } else { vec![] };
                    Ok(Statement::Registers(name, count.first().map(|&count| count as u32)))
                });
            }
            label if self.eat(":") => Statement::Label(label),
            opcode => {
                Statement::Instruction { guard, opcode, operands: self.list(";", Self::operand)? }
            }
        }])
    }

    fn operand(&mut self) -> Result<Operand<'a>> {
        if self.peek().starts_with(|c: char| c == '-' || c.is_ascii_digit()) {
            return self.number().map(Operand::Number);
        }
        Ok(match self.next()? {
            "{" => Operand::List(self.list("}", Self::operand)?),
            "(" => Operand::List(self.list(")", Self::operand)?),
            "[" => {
                let (base, offset) = (self.next()?, if self.eat("+") { self.number()? } else { 0 });
                self.expect("]")?;
                Operand::Address(base, offset as i64)
            }
            name if self.eat("|") => Operand::List(vec![Operand::Name(name), self.operand()?]),
            name => Operand::Name(name),
        })
    }
}
