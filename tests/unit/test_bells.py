from apps.core.bells import Bell, ring


def test_a_ring_reaches_every_bell_once(tmp_path):
    bells = [Bell(tmp_path), Bell(tmp_path)]

    ring(tmp_path)
    ring(tmp_path)

    assert [bell.wait(0) for bell in 2 * bells] == [True, True, False, False]


def test_a_bell_that_nobody_reads_holds_up_no_ring(tmp_path):
    frozen, other = Bell(tmp_path), Bell(tmp_path)
    while frozen._pipe.write(bytes(4096)):
        pass

    ring(tmp_path)

    assert other.wait(0)


def test_the_bell_of_a_process_that_has_ended_is_removed(tmp_path):
    Bell(tmp_path).close()

    ring(tmp_path)

    assert list(tmp_path.iterdir()) == []
