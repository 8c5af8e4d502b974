//! A lake in a temporary folder, and rows for it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use iceberg::TableCreation;
use iceberg::spec::{NestedField, NestedFieldRef, PrimitiveType, Schema, SchemaRef, Type, UnboundPartitionSpec};
use txtrail_iceberg::{Cache, Catalog, Lake, LakeOptions, LiveFile, Loaded, MAIN, State, Table, connect, live_files};
use txtrail_runtime::db::iceberg::Address;
use txtrail_schemas::{TableName, Value};

const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

/// One sink's view of a lake.
pub(crate) struct Sink {
    pub(crate) catalog: Rc<dyn Catalog>,
    pub(crate) cache: Cache,
    pub(crate) cache_folder: tempfile::TempDir,
    pub(crate) lake: Lake,
    state: State,
    folder: Rc<tempfile::TempDir>,
}

impl Sink {
    pub(crate) async fn new() -> Self {
        Self::keeping_snapshots(WEEK).await
    }

    pub(crate) async fn keeping_snapshots(keep_snapshots: Duration) -> Self {
        Self::open(Rc::new(tempfile::tempdir().unwrap()), "sink", keep_snapshots).await
    }

    /// Returns another writer to the same lake, which stands for another engine.
    pub(crate) async fn other(&self) -> Self {
        Self::open(self.folder.clone(), "other", WEEK).await
    }

    async fn open(folder: Rc<tempfile::TempDir>, name: &str, keep_snapshots: Duration) -> Self {
        let catalog = connect(&Address::Folder(folder.path().into()), true).await.unwrap();
        let cache_folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(Some(cache_folder.path().into())).unwrap();
        let options = LakeOptions {
            pipeline: "shop".into(),
            sink: name.into(),
            cache_folder: Some(cache_folder.path().into()),
            keep_snapshots,
        };
        let mut lake = Lake::open(catalog.clone(), options).await.unwrap();
        let state = lake.resume().await.unwrap();
        Self { catalog, cache, cache_folder, lake, state, folder }
    }

    pub(crate) async fn create(&self, table: &str, schema: &Schema, spec: Option<UnboundPartitionSpec>) {
        let creation = TableCreation::builder().name(table.into()).schema(schema.clone()).partition_spec_opt(spec);
        self.catalog.create(&TableName::new("public", table), creation.build()).await.unwrap().unwrap();
    }

    pub(crate) async fn load(&self, table: &str) -> Loaded {
        self.catalog.load(&TableName::new("public", table)).await.unwrap().unwrap()
    }

    pub(crate) async fn table(&self, table: &str, branch: &str, identity: Vec<i32>, is_unique: bool) -> Table {
        Table::open(self.load(table).await, branch, identity, is_unique, &self.cache).await.unwrap()
    }

    pub(crate) async fn commit(&mut self, tables: &mut [&mut Table]) {
        self.state.rank.1 += 1;
        self.state.checkpoint = self.state.rank.1.to_string();
        self.lake.commit(&self.state, tables, &[]).await.unwrap();
    }

    pub(crate) async fn files(&self, table: &str) -> Vec<LiveFile> {
        live_files(&self.load(table).await, MAIN).await.unwrap()
    }

    /// Returns the committed rows in order, as a reader that knows only the catalog finds them.
    pub(crate) async fn rows(&self, table: &str) -> Vec<Vec<u8>> {
        scan(&mut self.table(table, MAIN, Vec::new(), false).await).await
    }
}

pub(crate) async fn scan(table: &mut Table) -> Vec<Vec<u8>> {
    let (schema, mut rows) = (table.schema().clone(), Vec::new());
    let mut keep = |row: &[u8]| {
        rows.push(row.to_vec());
        Ok(())
    };
    table.scan(schema.as_struct().fields(), &mut keep).await.unwrap();
    rows.sort();
    rows
}

pub(crate) fn field(id: i32, primitive: PrimitiveType) -> NestedFieldRef {
    NestedField::optional(id, format!("c{id}"), Type::Primitive(primitive)).into()
}

pub(crate) fn schema(fields: impl IntoIterator<Item = NestedFieldRef>) -> SchemaRef {
    Arc::new(Schema::builder().with_fields(fields).build().unwrap())
}

pub(crate) fn row<'a>(values: impl IntoIterator<Item = Value<'a>>) -> Vec<u8> {
    let mut row = Vec::new();
    values.into_iter().for_each(|value| value.put(&mut row));
    row
}

/// Numbers from a seed, by SplitMix64.
pub(crate) struct Random(pub(crate) u64);

impl Random {
    pub(crate) fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % bound
    }
}
