import os
import signal
import threading

import psutil
from support import codes, corpus, wait_for


def test_a_decoder_that_hangs_costs_one_file(tmp_path):
    os.mkfifo(corpus(tmp_path, 20) / "0007x.wav")
    assert codes(tmp_path, checks={"decoder_timeout_seconds": 1}) == {"0007x.wav": {"decoder_timeout"}}
    assert not [child for child in psutil.Process().children() if "vocoderlib.store.decoder_process" in child.cmdline()]


def test_a_decoder_that_crashes_costs_one_file(tmp_path):
    os.mkfifo(pipe := corpus(tmp_path, 20) / "0007x.wav")

    def waiting_on_the_pipe():
        for child in psutil.Process().children():
            with open(f"/proc/{child.pid}/wchan") as place:
                if place.read() in ("wait_for_partner", "fifo_open", "pipe_wait"):
                    return child
        return None

    def crash_it_each_time():
        for _ in range(2):
            (child := wait_for(waiting_on_the_pipe, 30)).send_signal(signal.SIGSEGV)
            wait_for(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)

    threading.Thread(target=crash_it_each_time).start()
    assert codes(tmp_path) == {pipe.name: {"decoder_crash"}}
