"""Converting the regions and the cells of a result or a prediction to data frames."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import shapely
from numpy.typing import NDArray

from pathseg.errors import UsageError
from pathseg.results.summary import Summary

if TYPE_CHECKING:
    import geopandas
    import pandas

type TableName = Literal["regions", "cells"]


class TableSource:
    """Adds conversions to a class that has a `summary`, `regions` and `cells`."""

    if TYPE_CHECKING:

        @property
        def summary(self) -> Summary: ...

        @property
        def regions(self) -> Sequence[Any]: ...

        @property
        def cells(self) -> Any: ...

    def to_pandas(self, table: TableName | None = None) -> pandas.DataFrame:
        """Return the regions or the cells as a data frame, without their outlines.

        Parameters
        ----------
        table : {"regions", "cells"}, optional
            It may be omitted unless there are both.

        Returns
        -------
        pandas.DataFrame
            Cells have the columns of ``cells.csv``. Regions have `label`, `class`, the centroid `x`
            and `y` in level-0 pixels, and `area_um2`, or `area_px2` without a pixel size.
        """
        if self._select_table(table) == "regions":
            return self._build_region_frame()
        outline_columns = [name for name in self.cells.column_names if name.endswith("outline")]
        return self.cells.drop_columns(outline_columns).to_pandas()

    def to_geopandas(self, table: TableName | None = None) -> geopandas.GeoDataFrame:
        """Return `to_pandas(table)` with a `geometry` column of polygons, in level-0 pixels.

        A cell's polygon is that of its nucleus. The y axis points down, and there is no CRS.
        """
        import geopandas

        if self._select_table(table) == "regions":
            polygons = self._get_region_polygons()
        else:
            from pathseg.results.cell_tables import extract_outlines

            polygons = shapely.polygons(extract_outlines(self.cells))
        return geopandas.GeoDataFrame(self.to_pandas(table), geometry=polygons)

    def _select_table(self, table: TableName | None) -> TableName:
        has_cells = "cells" in self.summary
        if table is None and not (has_cells and "labels" in self.summary):
            return "cells" if has_cells else "regions"
        if table not in ("regions", "cells"):
            raise UsageError(
                f'Pass "regions" or "cells" as table; got {table!r}.', parameter="table"
            )
        return table

    def _get_region_polygons(self) -> NDArray[np.object_]:
        return np.array([region.geometry for region in self.regions], dtype=object)

    def _build_region_frame(self) -> pandas.DataFrame:
        import pandas

        polygons = self._get_region_polygons()
        centroids = shapely.centroid(polygons)
        mpp = self.summary["input"]["mpp"]
        pixel_area = mpp[0] * mpp[1] if mpp else 1
        return pandas.DataFrame(
            {
                "label": np.array([region.label for region in self.regions], np.int64),
                "class": pandas.array([region.name for region in self.regions], dtype="str"),
                "x": shapely.get_x(centroids),
                "y": shapely.get_y(centroids),
                "area_um2" if mpp else "area_px2": shapely.area(polygons) * pixel_area,
            }
        )
