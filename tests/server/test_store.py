"""The store by itself, on both databases."""

import shutil
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sa
from alembic import command, config
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import kmeansd
from kmeansd.inputs.preprocess.preprocessor import Preprocessor
from kmeansd.inputs.source import Matrix
from kmeansd.inputs.store import save_source
from kmeansd.model import Model
from kmeansd.runtime.settings import Settings
from kmeansd.schema.ids import new_id
from kmeansd.storage import schema
from kmeansd.storage.database import open_database
from kmeansd.storage.store import Store

SUMMARY = {"kind": "matrix", "k": 1, "columns": 1, "metric": "euclidean"}


@pytest.fixture(params=["sqlite", "postgresql"])
def settings(request, tmp_path):
    url = request.getfixturevalue("postgres_url") if request.param == "postgresql" else None
    return Settings.load(data_dir=tmp_path, database_url=url)


@pytest.fixture
def store(settings):
    with closing(Store(settings)) as opened:
        yield opened


@pytest.fixture
def days_later(monkeypatch):
    now = time.time()
    return lambda days: monkeypatch.setattr(time, "time", lambda: now + days * 86_400)


def add_dataset(store, lifetime=None):
    with store.folders.draft("dataset") as folder:
        save_source(Matrix(np.ones((3, 2))), folder)
        return store.datasets.add(folder, lifetime=lifetime).id


def add_job(store, dataset=None, lifetime=None):
    with store.folders.draft("job") as folder:
        return store.jobs.submit(folder.name, dataset, None, None, lifetime).id


def test_the_migrations_give_the_declared_schema(settings):
    database = open_database(settings)
    with database.connect() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == schema.REVISION
        assert compare_metadata(context, schema.metadata) == []
    database.dispose()


def test_a_later_versions_database_is_refused(settings):
    database = open_database(settings)
    with database.begin() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    database.dispose()
    with pytest.raises(kmeansd.KmeansdError, match="later version"):
        Store(settings)


def test_the_first_releases_rows_are_upgraded_on_postgresql(tmp_path, postgres_url):
    shutil.unpack_archive(Path(__file__).with_name("stored") / "0.1.0.zip", tmp_path)
    old, new = sa.create_engine(f"sqlite:///{tmp_path}/kmeansd.db"), sa.create_engine(postgres_url)
    with old.connect() as source, new.begin() as target:
        setup = config.Config(attributes={"connection": target})
        setup.set_main_option("script_location", "kmeansd.storage:migrations")
        command.upgrade(setup, "0001")
        identifiers = {}
        for name in ("datasets", "models", "jobs"):
            stored, empty = (sa.Table(name, sa.MetaData(), autoload_with=each) for each in (source, target))
            rows = source.execute(stored.select().order_by("number")).mappings().all()
            target.execute(empty.insert(), rows)
            identifiers[name] = [row["id"] for row in reversed(rows)]
    old.dispose()
    new.dispose()
    with closing(Store(Settings.load(data_dir=tmp_path, database_url=postgres_url))) as store:
        store.clean_up()
        assert {name: [each.id for each in getattr(store, name).page(99).items] for name in identifiers} == identifiers
        assert store.aliases.point("live", identifiers["models"][0]).model == identifiers["models"][0]


def test_temporary_things_are_unlisted_and_expire_across_a_restart(settings, days_later):
    with closing(Store(settings)) as store:
        dataset, renewed, lasting = (add_dataset(store, lifetime) for lifetime in (60, 60, None))
        job = add_job(store, dataset, 60)
        model = new_id("model")
        store.jobs.succeed(store.jobs.claim(new_id("result")), model, SUMMARY)
        listed = [each.id for records in (store.datasets, store.jobs, store.models) for each in records.page(9).items]
        assert listed == [lasting]
        store.renew([renewed, lasting], 86_400)
    days_later(0.5)
    with closing(Store(settings)) as store:
        store.clean_up()
        assert not store.jobs.has_row(job)
        assert not store.models.has_row(model)
        assert {each.name for each in (settings.data_dir / "datasets").iterdir()} == {renewed, lasting}


def test_racing_claims_take_each_job_once(store):
    jobs = [add_job(store) for _ in range(30)]
    with ThreadPoolExecutor(6) as pool:
        attempts = list(pool.map(lambda _: store.jobs.claim(new_id("result")), range(40)))
    assert sorted(attempt.id for attempt in attempts if attempt) == sorted(jobs)


def test_an_attempt_whose_lease_lapsed_can_write_nothing(store, days_later):
    job, stale = add_job(store), store.jobs.claim(new_id("result"))
    store.clean_up()
    assert store.jobs.renew(stale, None)
    days_later(1)
    store.clean_up()
    fresh, model = store.jobs.claim(new_id("result")), new_id("model")
    assert not store.jobs.renew(stale, None)
    store.jobs.succeed(stale, new_id("model"), SUMMARY)
    store.jobs.succeed(fresh, model, SUMMARY)
    store.jobs.record_death(stale, "exited")
    assert (store.jobs.get(job).status, store.jobs.get(job).model) == ("succeeded", model)
    assert [each.id for each in store.models.page(10).items] == [model]


def test_cleaning_up_removes_only_what_a_dead_process_left_unfinished(store, settings):
    committed, unfinished, unknown = add_dataset(store), new_id("dataset"), new_id("dataset")
    for identifier in (unfinished, unknown):
        store.folders.path(identifier).mkdir()
    for identifier in (committed, unfinished):
        (settings.data_dir / "pending" / identifier).touch()
    with store.folders.draft("dataset") as in_progress:
        store.clean_up()
        assert {path.name for path in in_progress.parent.iterdir()} == {committed, unknown, in_progress.name}
    assert not in_progress.exists()


def test_nothing_expires_without_a_retention_time_and_no_waiting_job_with_one(store, settings, days_later):
    unused, needed = add_dataset(store), add_dataset(store)
    ended, waiting = add_job(store), add_job(store, needed)
    store.jobs.cancel(ended)

    def left_after(days, retention_days):
        days_later(days)
        with closing(Store(settings.model_copy(update={"retention_days": retention_days}))) as other:
            other.clean_up()
        return {path.name for path in settings.data_dir.glob("*/*")}

    assert left_after(1000, None) == left_after(6, 7) == {unused, needed, ended, waiting}
    assert left_after(8, 7) == {needed, waiting}


def test_a_database_with_no_connection_to_spare_is_unavailable(tmp_path, postgres_url):
    database = open_database(Settings.load(data_dir=tmp_path, database_url=postgres_url))
    database.pool._timeout = 0.01
    with ExitStack() as held, pytest.raises(kmeansd.UnavailableError):  # noqa: PT012
        for _ in range(50):
            held.enter_context(database.connect())
    database.dispose()


def test_a_supervisor_that_hangs_before_its_commit_keeps_no_job_from_the_others(tmp_path, postgres_url, days_later):
    settings = Settings.load(data_dir=tmp_path, database_url=postgres_url, lease_seconds=1)
    database = open_database(settings)
    with closing(Store(settings)) as store, database.connect() as hung:
        job, _ = add_job(store), store.jobs.claim(new_id("result"))
        hung.execute(schema.jobs.update().values(lease_until=0))
        days_later(1)
        store.clean_up()
        assert store.jobs.get(job).status == "queued"
        with pytest.raises(kmeansd.UnavailableError):
            hung.commit()
    database.dispose()


def test_models_stay_in_memory_only_within_their_share_of_it(tmp_path):
    def opened(values):
        centers = np.zeros((1, values))
        fitted = Model(centers, centers.copy(), np.ones(1), "euclidean", None, Preprocessor("matrix", values))
        with store.models.add(fitted) as model:
            pass
        assert store.models.open(model).model.centers.shape == (1, values)
        return model

    with closing(Store(Settings.load(data_dir=tmp_path, max_memory_bytes="16MiB"))) as store:
        models = [opened(values) for values in (25_000, 25_000, 25_000, 100_000)]  # 0.4 MB each, then 1.6
        kept = [store.models._cache.get(each) is not None for each in models]
    assert kept == [False, True, True, False]


def test_callers_share_a_model_that_is_too_large_to_keep(tmp_path):
    centers = np.zeros((1, 100_000))
    with closing(Store(Settings.load(data_dir=tmp_path, max_memory_bytes="16MiB"))) as store:
        with store.models.add(
            Model(centers, centers.copy(), np.ones(1), "euclidean", None, Preprocessor("matrix", 1))
        ) as model:
            pass
        with ThreadPoolExecutor(8) as pool:
            opened = [each.model for each in pool.map(store.models.open, [model] * 8)]
        assert len(set(map(id, opened))) == 1
        copy = weakref.ref(opened[0])
        opened.clear()
        assert copy() is None


def test_the_operator_is_told_why_the_database_fails(tmp_path, postgres, capsys):
    with pytest.raises(kmeansd.UnavailableError):
        Store(Settings.load(data_dir=tmp_path, database_url=postgres.replace("@", ":secret@") + "/mistyped"))
    logged = capsys.readouterr().err
    assert "mistyped" in logged
    assert "secret" not in logged


def test_an_outage_just_after_the_commit_does_not_fail_what_was_stored(store, settings, monkeypatch):
    def outage(_identifier):
        raise kmeansd.UnavailableError

    with monkeypatch.context() as patch:
        patch.setattr(store.datasets, "has_row", outage)
        dataset = add_dataset(store)
    store.clean_up()
    assert [path.name for path in settings.data_dir.glob("*/*")] == [dataset]


def add_model(store):
    values = np.ones((1, 1))
    with store.models.add(Model(values, values, np.ones(1), "euclidean", None, Preprocessor("matrix", 1))) as model:
        return model


def test_retention_spares_a_model_while_an_alias_names_it(settings, days_later):
    with closing(Store(settings.model_copy(update={"retention_days": 1}))) as store:
        named, _ = store.aliases.point("live", add_model(store)).model, add_model(store)
        days_later(2)
        store.clean_up()
        assert [each.id for each in store.models.page(9).items] == [named]
        store.aliases.delete("live")
        store.clean_up()
        assert not store.models.page(9).items


def test_of_naming_a_model_and_deleting_it_at_once_exactly_one_succeeds(store):
    with ThreadPoolExecutor() as pool:
        for _ in range(20):
            model = add_model(store)
            naming, deleting = pool.submit(store.aliases.point, "live", model), pool.submit(store.models.delete, model)
            failures = type(naming.exception()), type(deleting.exception())
            assert failures in ((kmeansd.NotFoundError, type(None)), (type(None), kmeansd.ConflictError))


def test_a_reader_follows_an_alias_whose_model_is_deleted_under_it(store):
    old, new = store.aliases.point("live", add_model(store)).model, add_model(store)

    def read_late(identifier):
        if identifier == old:
            store.aliases.point("live", new)
            store.models.delete(old)
        return store.models.get(identifier).id

    assert store.models.follow("live", read_late) == new


def test_a_job_keeps_the_model_that_its_alias_named_when_it_was_accepted(store):
    old = store.aliases.point("live", add_model(store)).model
    with store.folders.draft("job") as folder:
        store.jobs.submit(folder.name, None, "live", None)
    store.aliases.point("live", add_model(store))
    store.models.delete(old)
    assert store.jobs.claim(new_id("result")).start_from == old
    assert store.folders.path(old).exists()
