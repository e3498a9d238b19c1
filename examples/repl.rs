//! A REPL whose functions can be redefined, also for the functions that call them.
//!
//! Its language is in prefix notation, and each function takes one integer, `x`:
//!
//! ```text
//! step = + x 1
//! twice = step step x
//! twice 5                 prints 7
//! step = * x 10
//! twice 5                 prints 500
//! fact = if x * x fact - x 1 1
//! ```

use std::collections::BTreeSet;
use std::error::Error;
use std::io;
use std::str::SplitWhitespace;

use jitsan::jit::{Jit, Namespace, Source};

/// The function that a line without `=` becomes. No name in the language has a dot.
const LINE: &str = "line.value";

/// Translating recurses once for each word.
const WORD_LIMIT: usize = 1000;

/// Turns one expression into the body of a function in LLVM IR.
#[derive(Default)]
struct Translator<'a> {
    code: String,
    callees: BTreeSet<&'a str>,
    count: usize,
}

impl<'a> Translator<'a> {
    fn emit(&mut self, instruction: String) -> String {
        self.count += 1;
        self.code += &format!("%v{} = {instruction}\n", self.count);
        format!("%v{}", self.count)
    }

    /// It gives the expression's value.
    fn expression(&mut self, words: &mut SplitWhitespace<'a>) -> Result<String, String> {
        let word = words.next().ok_or("the expression ends too soon")?;
        let operation = match word {
            "x" => return Ok("%x".to_owned()),
            "if" => return self.choice(words),
            "+" => "add",
            "-" => "sub",
            "*" => "mul",
            _ if word.parse::<i64>().is_ok() => return Ok(word.to_owned()),
            _ => {
                self.callees.insert(checked_name(word)?);
                let argument = self.expression(words)?;
                return Ok(self.emit(format!("call i64 @{word}(i64 {argument})")));
            }
        };
        let (left, right) = (self.expression(words)?, self.expression(words)?);
        Ok(self.emit(format!("{operation} i64 {left}, {right}")))
    }

    fn choice(&mut self, words: &mut SplitWhitespace<'a>) -> Result<String, String> {
        let condition = self.expression(words)?;
        let (test, place) = (self.emit(format!("icmp ne i64 {condition}, 0")), self.emit("alloca i64".to_owned()));
        let label = self.count;
        self.code += &format!("br i1 {test}, label %then{label}, label %else{label}\n");
        for branch in ["then", "else"] {
            self.code += &format!("{branch}{label}:\n");
            let value = self.expression(words)?;
            self.code += &format!("store i64 {value}, ptr {place}\nbr label %end{label}\n");
        }
        self.code += &format!("end{label}:\n");
        Ok(self.emit(format!("load i64, ptr {place}")))
    }
}

fn checked_name(word: &str) -> Result<&str, String> {
    let is_name = !word.is_empty() && word.chars().all(|letter| letter.is_ascii_alphabetic());
    if is_name { Ok(word) } else { Err(format!("`{word}` is not a name")) }
}

fn translate(name: &str, expression: &str) -> Result<Source, String> {
    let (mut translator, mut words) = (Translator::default(), expression.split_whitespace());
    if words.clone().count() > WORD_LIMIT {
        return Err(format!("an expression has {WORD_LIMIT} words at most"));
    }
    let value = translator.expression(&mut words)?;
    if let Some(word) = words.next() {
        return Err(format!("`{word}` comes after the end of the expression"));
    }
    translator.callees.remove(name);
    let declarations: String =
        translator.callees.iter().map(|callee| format!("declare i64 @{callee}(i64)\n")).collect();
    Ok(Source::ir(name, format!("{declarations}define i64 @{name}(i64 %x) {{\n{}ret i64 {value}\n}}", translator.code)))
}

#[expect(unsafe_code, reason = "calls JIT code")]
fn evaluate(namespace: &Namespace, line: &str) -> Result<(), Box<dyn Error>> {
    if let Some((name, expression)) = line.split_once('=') {
        // SAFETY: every function has the same type, and only computes.
        unsafe { namespace.redefine(translate(checked_name(name.trim())?, expression)?)? };
        return Ok(());
    }
    let module = namespace.add(translate(LINE, line)?)?;
    // The handle keeps the module until its value has been printed.
    namespace.remove(&module);
    // SAFETY: that is the function's type.
    println!("{}", unsafe { module.function::<unsafe extern "C" fn(i64) -> i64>(LINE)?.call(0) });
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    // A misspelt name is then an error, and not some function of the C library.
    let namespace = Jit::builder().search_process(false).build()?.namespace("repl");
    for line in io::stdin().lines() {
        let line = line?;
        if let Some(Err(why)) = (!line.trim().is_empty()).then(|| evaluate(&namespace, &line)) {
            println!("error: {why}");
        }
    }
    Ok(())
}
