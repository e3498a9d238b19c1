//! What the author of a front end asks of the JIT besides code.

use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, OnceLock};

use jitsan::jit::inkwell::context::Context;
use jitsan::jit::inkwell::debug_info::{AsDIScope, DIFlags, DIFlagsConstants, DWARFEmissionKind, DWARFSourceLanguage};
use jitsan::jit::{Error, Isolation, Jit, Module, Namespace, OptLevel, Source};

use crate::support::*;
use crate::{call, call_f, constant, forwarding, ir};

#[test]
fn the_layout_that_the_jit_gives_is_the_one_that_its_code_uses() {
    let (jit, context) = (Jit::new().unwrap(), Context::create());
    let (narrow, wide) = (context.i32_type().into(), context.i64_type().into());
    let size = jit.target_data().unwrap().get_abi_size(&context.struct_type(&[narrow, wide, narrow, wide], false));
    let text =
        "define i32 @f() { ret i32 ptrtoint (ptr getelementptr ({ i32, i64, i32, i64 }, ptr null, i32 1) to i32) }";
    assert_eq!((size, call_f(&jit.add(ir(text)).unwrap())), (32, 32));
    assert!(jit.optimized_ir(ir(text)).unwrap().contains(jit.triple().as_str().to_str().unwrap()));
}

#[test]
fn the_optimised_ir_follows_the_level_and_the_transform() {
    let text = "define i32 @f() { %n = mul i32 6, 7  ret i32 %n }";
    for builder in [Jit::builder(), Jit::builder().isolate(Isolation::new(JITSAN))] {
        let rename = |module: &jitsan::jit::inkwell::module::Module<'_>| {
            module.get_function("f").map(|f| f.as_global_value().set_name("renamed")).ok_or_else(String::new)
        };
        let jit = builder.transform(rename).build().unwrap();
        let [plain, optimised] =
            [OptLevel::O0, OptLevel::O2].map(|it| jit.optimized_ir(ir(text).opt_level(it)).unwrap());
        assert!(plain.contains("mul i32") && optimised.contains("ret i32 42") && optimised.contains("@renamed"));
        assert!(matches!(jit.optimized_ir(Source::object("f.o", [])), Err(Error::Invalid { .. })));
    }
}

#[test]
fn a_namespaces_host_symbols_come_before_the_jits_and_stay_bound() {
    static NUMBERS: [i32; 3] = [0, 1, 2];
    let reader = || ir("@n = external global i32  define i32 @f() { %n = load i32, ptr @n  ret i32 %n }");
    let adders: [fn(&Namespace, Source) -> _; 2] = [|it, source| it.add(source), |it, source| it.add_lazy(source)];
    for add in adders {
        let jit = Jit::new().unwrap();
        let [own, other] = ["own", "other"].map(|name| jit.namespace(name));
        unsafe { jit.define("n", (&raw const NUMBERS[0]).cast()) };
        unsafe { own.define("n", (&raw const NUMBERS[1]).cast()) };
        [&own, &other].into_iter().for_each(|namespace| add(namespace, reader()).unwrap().link().unwrap());
        unsafe { jit.define("n", (&raw const NUMBERS[2]).cast()) };
        assert_eq!([own.undefine("n"), own.undefine("n")], [true, false]);
        assert_eq!([call(&own, "f"), call(&other, "f")], [1, 0]);
    }
}

#[test]
fn the_resolver_may_compile_what_is_missing_into_the_namespace_that_asks() {
    let (jit, home) = (Jit::new().unwrap(), Arc::new(OnceLock::<Namespace>::new()));
    let asked = Arc::new(Mutex::new(Vec::new()));
    let resolver = {
        let (home, asked) = (Arc::downgrade(&home), Arc::clone(&asked));
        move |name: &str| -> Option<NonNull<_>> {
            asked.lock().unwrap().push(name.to_owned());
            let namespace = home.upgrade()?.get()?.clone();
            namespace.add(if name == "f" { constant(5) } else { forwarding(name, "f") }).ok()?;
            namespace.address(name).ok()
        }
    };
    unsafe { jit.set_resolver(resolver) };
    let (namespace, library) = (home.get_or_init(|| jit.namespace("test")), jit.namespace("library"));
    namespace.import(&library).unwrap();
    library.add(forwarding("imported", "first")).unwrap();
    namespace.add(forwarding("eager", "imported")).unwrap();
    namespace.add_lazy(forwarding("lazy", "second")).unwrap();
    assert_eq!([call(namespace, "eager"), call(namespace, "lazy")], [5, 5]);
    assert_eq!(*asked.lock().unwrap(), ["first", "f", "second"]);
}

/// The first function's address in a module's stack maps, plus the offset of its first record.
fn first_safepoint(module: &Module) -> usize {
    const FUNCTION: usize = 16;
    const RECORDS_OFFSET: usize = FUNCTION + 24 + 8;
    let maps = module.sections().into_iter().find(|section| section.name == ".llvm_stackmaps").unwrap();
    assert!(maps.size > RECORDS_OFFSET);
    let at = |offset| ptr::with_exposed_provenance::<usize>(maps.address + offset);
    unsafe { at(FUNCTION).read() + at(RECORDS_OFFSET).cast::<u32>().read() as usize }
}

#[test]
fn a_modules_stack_maps_name_its_return_addresses_in_every_mode() {
    let text = "define ptr @caller() noinline { %pc = call ptr @llvm.returnaddress(i32 0)  ret ptr %pc }";
    let mapped = "declare ptr @caller()
        define ptr @f() gc \"statepoint-example\" {
          %point = call token (i64, i32, ptr, i32, i32, ...) @llvm.experimental.gc.statepoint.p0(i64 1, i32 0,
              ptr elementtype(ptr ()) @caller, i32 0, i32 0, i32 0, i32 0)
          %pc = call ptr @llvm.experimental.gc.result.p0(token %point)  ret ptr %pc
        }";
    let adders: [fn(&Namespace, Source) -> _; 3] =
        [|it, source| it.add(source), |it, source| it.add_lazy(source), |it, source| unsafe { it.redefine(source) }];
    for add in adders {
        let namespace = Jit::new().unwrap().namespace("test");
        assert!(namespace.add(ir(text)).unwrap().sections().is_empty());
        let module = add(&namespace, ir(mapped)).unwrap();
        let returned_to = unsafe { module.function::<unsafe extern "C" fn() -> usize>("f").unwrap().call() };
        assert_eq!(first_safepoint(&module), returned_to);
    }
}

#[test]
fn debug_information_from_inkwells_builder_is_kept() {
    let context = Context::create();
    let (module, builder) = (context.create_module("query"), context.create_builder());
    let (language, kind) = (DWARFSourceLanguage::C, DWARFEmissionKind::Full);
    let (debug, unit) = module
        .create_debug_info_builder(true, language, "q.sql", ".", "", false, "", 0, "", kind, 0, false, false, "", "");
    let (file, function) = (unit.get_file(), module.add_function("f", context.void_type().fn_type(&[], false), None));
    let signature = debug.create_subroutine_type(file, None, &[], DIFlags::ZERO);
    let scope = unit.as_debug_info_scope();
    let subprogram = debug.create_function(scope, "f", None, file, 1, signature, false, true, 1, DIFlags::ZERO, false);
    function.set_subprogram(subprogram);
    builder.position_at_end(context.append_basic_block(function, ""));
    builder.set_current_debug_location(debug.create_debug_location(
        &context,
        2,
        1,
        subprogram.as_debug_info_scope(),
        None,
    ));
    builder.build_return(None).unwrap();
    debug.finalize();

    let (before, compiled) = (module.to_string(), Jit::new().unwrap().add(&module).unwrap());
    assert!(compiled.object().windows(11).any(|name| name == b".debug_line"));
    assert_eq!(module.to_string(), before);
}

#[test]
fn a_module_that_is_given_up_is_compiled_or_refused_in_its_own_context() {
    let (context, namespace) = (Context::create(), Jit::new().unwrap().namespace("n"));
    let answering = |assembly: &str, is_whole: bool| {
        let (module, builder, int) = (context.create_module("given"), context.create_builder(), context.i32_type());
        builder
            .position_at_end(context.append_basic_block(module.add_function("f", int.fn_type(&[], false), None), ""));
        is_whole.then(|| builder.build_return(Some(&int.const_int(42, false))).unwrap());
        module.set_inline_assembly(assembly);
        module
    };
    for jit in [Jit::new().unwrap(), Jit::builder().tier_after(2).build().unwrap()] {
        assert!(jit.add_owned(answering("", false)).unwrap_err().to_string().starts_with("given is not valid"));
        assert!(jit.add_owned(answering("nonsense", true)).unwrap_err().to_string().contains("invalid instruction"));
        let module = jit.add_owned(answering("", true)).unwrap();
        assert_eq!([(); 3].map(|()| call_f(&module)), [42; 3]);
    }
    namespace.add_owned(answering("", true)).unwrap();
    drop(context);
    assert_eq!(call(&namespace, "f"), 42);
}
