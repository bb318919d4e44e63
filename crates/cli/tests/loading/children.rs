//! A child stays on the fabric whatever environment it is given, unless it is told to leave.

use std::io;

use crate::common::Stage;
use crate::output;

fn with_programs() -> io::Result<Stage> {
    let stage = Stage::new()?;
    stage.add_program("starter", "loading/starter.c", &[])?;
    stage.add_program("linked", "loading/linked.c", &["-libverbs"])?;
    stage.add_program("forgetful", "loading/forgetful.c", &["-libverbs"])?;
    Ok(stage)
}

#[test]
fn every_way_of_starting_a_program_passes_the_run_on() -> io::Result<()> {
    let stage = with_programs()?;
    let ways = "execve execv execvp execvpe execl execlp execle execveat fexecve SYS_execve SYS_execveat \
                posix_spawn posix_spawnp system popen vfork handler";
    let script = format!(
        r#"line="echo \$GIVEN \$0 \$* 'it'\\''s' /dev/infiniband/u*0 \$($(which linked)) \$SOFTVERBS_FABRIC; exit 7"
        for way in {ways}; do
            softverbs run --fabric inner -- starter $way "$line" || echo $way $?
        done"#
    );
    let line = "yes sh 1 2 3 4 5 6 7 8 9 it's /dev/infiniband/uverbs0 soft0 inner";
    let expected = Vec::from_iter(ways.split_whitespace().map(|way| format!("{line}\n{way} 7")));
    assert_eq!(output(&stage, &script)?, expected.join("\n"));
    Ok(())
}

#[test]
fn such_a_child_has_the_same_variables_and_what_its_parent_gave_it() -> io::Result<()> {
    let script = r#"softverbs run --adapter mlx5 --chaos --strict --quiet -- bash -ec '
        ours() { "$@" /usr/bin/env | grep -E "^(SOFTVERBS|LD|[AT]SAN)_" | sort; }
        for parent in "env -i" "env -u LD_PRELOAD" "env LD_PRELOAD= LD_LIBRARY_PATH= TSAN_OPTIONS="; do
            diff <(ours) <(ours $parent)
        done
        test "$(env -i LD_PRELOAD=libm.so.6 /usr/bin/printenv LD_PRELOAD)" = "libm.so.6:$LD_PRELOAD"
        test "$(LD_LIBRARY_PATH=/a printenv LD_LIBRARY_PATH)" = "$LD_LIBRARY_PATH:/a"
        env -i SOFTVERBS_SEED=5 /usr/bin/printenv SOFTVERBS_SEED'"#;
    assert_eq!(output(&Stage::new()?, script)?, "5");
    Ok(())
}

#[test]
fn a_setting_that_the_parent_has_changed_is_passed_on_as_it_is_now() -> io::Result<()> {
    let script = r#"/usr/bin/python3 -c 'if True:
        import os, shutil, subprocess
        for adapter in "soft", "mlx4":
            os.environ["SOFTVERBS_ADAPTER"] = adapter
            subprocess.run([shutil.which("linked")], env={})'"#;
    assert_eq!(output(&with_programs()?, script)?, "soft0\nmlx4_0");
    Ok(())
}

#[test]
fn a_process_that_clears_its_own_environment_keeps_its_settings_and_faults() -> io::Result<()> {
    let script = r#"
        run() { softverbs run --isolate --devices 3 "$@" 2>/dev/null; }
        run -- forgetful; run --fault fail,call=ibv_alloc_pd -- env -i "$(which forgetful)""#;
    assert_eq!(output(&with_programs()?, script)?, "soft2 made\nsoft2 refused");
    Ok(())
}

#[test]
fn an_inner_run_wins_also_for_its_own_children() -> io::Result<()> {
    let script = r#"softverbs run --isolate --adapter efa -- env -i "$(which softverbs)" \
        run --isolate --adapter mlx5 -- /usr/bin/env -i "$(which linked)""#;
    assert_eq!(output(&with_programs()?, script)?, "mlx5_0");
    Ok(())
}

#[test]
fn a_child_leaves_when_it_is_told_to_and_may_come_back() -> io::Result<()> {
    let script = r#"
        LD_LIBRARY_PATH=/a SOFTVERBS_OFF=1 sh -c 'env | grep -E "^(SOFTVERBS|LD|[AT]SAN)_" | sed s/=.*run$// | sort'
        env -i SOFTVERBS_OFF=1 /usr/bin/env
        SOFTVERBS_OFF=1 env SOFTVERBS_OFF=1 softverbs run --isolate -- env linked"#;
    assert_eq!(output(&with_programs()?, script)?, "LD_LIBRARY_PATH=/a\nSOFTVERBS_DIR\nsoft0");
    Ok(())
}
