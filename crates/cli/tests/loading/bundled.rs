//! Programs that bring their own rdma-core, under the names that auditwheel gives it in a wheel.

use std::io;

use crate::common::Stage;
use crate::{output, with_finder};

/// Makes the folder `libs` of the machine's rdma-core and the plugin, as auditwheel would.
const BUNDLE: &str = r#"
    mkdir libs; cp "$(which plugin.so)" libs/libplugin.so; cp "$(which extension.so)" libs
    names='libibverbs.so.1 librdmacm.so.1 libibumad.so.3 libmlx5.so.1 libefa.so.1'
    for name in $names; do
        cp "$(cc -print-file-name=$name)" libs/${name/.so/-1a2b3c4d.so}
        patchelf --set-soname ${name/.so/-1a2b3c4d.so} libs/${name/.so/-1a2b3c4d.so}
        renames+=" --replace-needed $name ${name/.so/-1a2b3c4d.so}"
    done
    patchelf --add-needed libplugin.so libs/extension.so
    patchelf $renames libs/*
    patchelf --force-rpath --set-rpath '$ORIGIN' libs/*
    test "$(ldd libs/extension.so | grep -c "libs/.*1a2b3c4d")" = 5"#;

fn with_plugin(binding: &str) -> io::Result<Stage> {
    let stage = with_finder(&[])?;
    let libraries = ["-libverbs", "-lrdmacm", "-libumad", "-lmlx5", "-lefa"];
    let shared = ["-shared", "-fPIC", binding, "-Wl,--no-as-needed"];
    stage.add_program("plugin.so", "loading/plugin.c", &[&shared[..], &libraries].concat())?;
    stage.add_program("extension.so", "loading/extension.c", &shared)?;
    stage.add_program("host", "loading/host.c", &["-ldl", "-Wl,-rpath,$ORIGIN/libs"])?;
    Ok(stage)
}

#[test]
fn a_plugin_gets_ours_however_it_is_opened_and_so_do_its_vendor_libraries() -> io::Result<()> {
    // The host finds it by its own RUNPATH, which `dlopen` must still take from its caller.
    let script = format!(
        r#"{BUNDLE}; cp "$(which host)" .
        for adapter in soft mlx5 efa; do for way in local deep deep-lazy; do
            softverbs run --isolate --adapter $adapter -- ./host $way extension.so
        done; done"#
    );
    let expected = ["soft0", "mlx5_0 mlx5", "efa_0 efa"].map(|line| [line; 3].join("\n"));
    for binding in ["-Wl,-z,lazy", "-Wl,-z,now,-z,relro"] {
        assert_eq!(output(&with_plugin(binding)?, &script)?, expected.join("\n"));
    }
    Ok(())
}

#[test]
fn a_look_up_through_a_copy_or_its_user_gets_ours() -> io::Result<()> {
    let script = format!(
        r#"{BUNDLE}
        for library in libs/libibverbs-* libs/librdmacm-* libs/extension.so "$(cc -print-file-name=libibverbs.so)"; do
            finder $library; finder $library IBVERBS_1.1
        done
        /usr/bin/python3 -c 'if True:
            import ctypes, glob, os
            verbs = ctypes.CDLL(*glob.glob("libs/libibverbs-*"), os.RTLD_DEEPBIND)
            verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
            verbs.ibv_get_device_name.restype = ctypes.c_char_p
            print(verbs.ibv_get_device_name(ctypes.c_void_p(verbs.ibv_get_device_list(None)[0])).decode())'"#
    );
    assert_eq!(output(&with_plugin("-Wl,-z,now")?, &script)?, ["soft0"; 9].join("\n"));
    Ok(())
}

#[test]
fn a_function_of_the_program_s_own_keeps_a_name_that_rdma_core_has() -> io::Result<()> {
    let script = r#"
        echo 'int rdma_listen(void) { return 42; }' | cc -shared -fPIC -xc - -o libown.so
        echo 'int rdma_listen(void); int ask(void) { return rdma_listen(); }' |
            cc -shared -fPIC -xc - -o user.so -xnone "$PWD/libown.so"
        /usr/bin/python3 -c 'if True:
            import ctypes, os
            user = ctypes.CDLL("./user.so", os.RTLD_DEEPBIND)
            print(user.ask(), user.rdma_listen())'"#;
    assert_eq!(output(&Stage::new()?, script)?, "42 42");
    Ok(())
}
