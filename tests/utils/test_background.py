import threading

from vocoderlib.utils.background import BackgroundJobs


def test_a_job_that_fails_is_told_and_stops_no_later_one():
    done, errors = [], []
    jobs = BackgroundJobs(10, errors.append)
    jobs.submit(lambda: 1 / 0)
    jobs.submit(lambda: done.append("later"))
    jobs.close()
    jobs.wait(60)
    assert done == ["later"]
    assert [type(error) for error in errors] == [ZeroDivisionError]


def test_a_full_queue_drops_new_jobs_but_never_the_last():
    done = []
    started, released = threading.Event(), threading.Event()
    jobs = BackgroundJobs(2)

    def block():
        started.set()
        released.wait()

    jobs.submit(block)
    started.wait()
    for number in range(5):
        jobs.submit(lambda number=number: done.append(number))
    jobs.close(lambda: done.append("last"))
    released.set()
    jobs.wait(60)
    assert done == [0, 1, "last"]
